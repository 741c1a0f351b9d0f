"""The tools as an agent framework sees them."""

import asyncio
import copy
import importlib.resources
import inspect
import typing

import pydantic
import pytest
from remote import PIXEL

import skilld


def test_functions_match_the_daemons_tools(conversation, skills, search):
    functions = {function.__name__: function for function in [*skills, *search]}
    assert sorted(functions) == sorted(tool.name for tool in conversation.tools)
    for tool in conversation.tools:
        function, schema = functions[tool.name], tool.input_schema
        assert inspect.isfunction(function) and copy.deepcopy(function) is function
        assert inspect.iscoroutinefunction(function) == (function in search.tools)
        assert function.__doc__.startswith(tool.description)

        parameters = inspect.signature(function).parameters
        hints = typing.get_type_hints(function, include_extras=True)
        assert hints["return"] is str
        # Frameworks make the model's schema with pydantic, from the signature.
        fields = {name: (p.annotation, ... if p.default is p.empty else p.default) for name, p in parameters.items()}
        derived = pydantic.create_model(tool.name, **fields).schema()
        assert derived.get("required") == schema.get("required")
        assert list(derived["properties"]) == list(schema["properties"])
        for name, field in schema["properties"].items():
            assert f"\n    {name}: {field['description']}" in function.__doc__
            assert hints[name] is parameters[name].annotation
            # AG2 would evaluate a description in Annotated as a type's name.
            assert typing.get_origin(hints[name]) is not typing.Annotated
            for keyword in ("type", "items", "enum", "default"):
                assert derived["properties"][name].get(keyword) == field.get(keyword), (tool.name, name, keyword)


def test_declared_types_match_the_functions(skills, search):
    assert importlib.resources.files(skilld).joinpath("py.typed").is_file()
    for toolkit in (skills, search):
        declared = type(toolkit).__annotations__
        assert sorted(declared) == sorted(function.__name__ for function in toolkit)
        for name, protocol in declared.items():
            if not typing.get_origin(protocol):
                _self, *names = inspect.signature(protocol.__call__).parameters
                assert names == list(inspect.signature(getattr(toolkit, name)).parameters)


def test_load_and_run(skills):
    assert "Run run.sh." in skills.load_skill("shell")
    words = ['printf "[%s]" "${@:2}"; cat', "a b", "$(id)", "Привет", ""]
    assert "[a b][$(id)][Привет][]from stdin" in skills.run_skill_script("shell", "run.sh", words, stdin="from stdin")


def test_run_code_takes_its_released_positions(skills):
    assert "from stdin" in skills.run_code("shell", "bash", "cat", "from stdin", 30)


def test_run_code_is_listed_as_needing_no_skill(conversation):
    [tool] = [tool for tool in conversation.tools if tool.name == "run_code"]
    assert tool.input_schema["required"] == ["language", "code"]


def test_a_functions_text_carries_pictures_and_files(skills):
    text = skills.run_skill_script("shell", "run.sh", [f"base64 -d >dot.png <<<{PIXEL}"])
    assert [image.data_url for image in text.images] == ["data:image/png;base64," + PIXEL]
    assert [file.path for file in text.files] == ["dot.png"]


def test_search_install_and_load_on_several_loops(skills, search):
    assert "greeter" not in asyncio.run(search.search_skills("greets a person"))
    assert "greeter" in asyncio.run(search.install_skill("https://skills.example/greeter/SKILL.md"))
    assert "greeter" in asyncio.run(search.search_skills(query="greets a person", limit=1))
    assert "Say hello." in skills.load_skill(skill_id="greeter")


def test_an_async_call_leaves_the_loop_free_and_can_be_cancelled(search, site):
    async def main():
        install = asyncio.create_task(search.install_skill("https://skills.example/stalled/SKILL.md"))
        assert await asyncio.to_thread(site.stalled.wait, 120)
        assert "shell" in await search.search_skills("shell things")
        install.cancel()
        with pytest.raises(asyncio.CancelledError):
            await install

    asyncio.run(main())
    assert site.abandoned.wait(120)


@pytest.mark.parametrize("arguments, word", [
    ({}, "skill_id"),
    ({"skill_id": "shell", "colour": "red"}, "colour"),
    ({"skill_id": {"a": 1}}, "skill_id"),
    ({"skill_id": "absent"}, "search_skills"),
    ({"skill_id": "half \ud83d"}, "half"),
    ({"skill_id": float("nan")}, "JSON"),
])
def test_a_models_mistake_is_text_for_the_model(skills, arguments, word):
    text = skills.load_skill(**arguments)
    assert text.startswith("Error") and word in text


def test_a_token_gets_only_the_tools_of_its_scopes(daemon):
    with skilld.Client(daemon.address, token=daemon.token("acme", "--scope", "read")) as client:
        conversation = skilld.Conversation(client)
        search = skilld.SkillSearchToolkit(conversation)
        assert [function.__name__ for function in search] == ["search_skills"]
        with pytest.raises(AttributeError, match="scopes"):
            search.install_skill
        assert not hasattr(skilld.SkillsToolkit(conversation), "run_skill_script")
        conversation.close()
