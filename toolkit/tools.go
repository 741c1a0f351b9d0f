package toolkit

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
)

// Tool describes a tool to a model and to its host.
type Tool struct {
	Name string
	// Title is for people, and Description for the model.
	Title, Description string
	// InputSchema is the JSON Schema of the arguments.
	InputSchema json.RawMessage
	// OutputSchema is that of Result.Structured, or nil if the tool gives only text.
	OutputSchema json.RawMessage
	// These are MCP's hints: the tool changes nothing; may replace or delete what
	// was there; changes nothing more when repeated; may reach beyond the host.
	ReadOnly, Destructive, Idempotent, OpenWorld bool
}

// definition is a tool's description, the rights that it needs, and its implementation.
type definition struct {
	Tool
	// alias is another host's name for it, which a model may use out of habit.
	alias      string
	parameters []parameter
	// output builds the output schema. It is nil if the tool gives only text.
	output func(*jsonschema.ForOptions) (*jsonschema.Schema, error)
	// scope is the token's scope that it needs. needs, if set, is what the tenant must have too.
	scope  string
	needs  func(*skilldv1.Caller) bool
	handle func(context.Context, request) (Result, error)
}

// definitions returns the tools of this conversation, whatever the caller's rights. A new
// parameter goes last, since Python's functions take them by position.
func (c *Conversation) definitions() []definition {
	skillID := parameter{
		name:     "skill_id",
		required: true,
		aliases:  "skill skill_name name id",
		about:    "The skill's name.",
	}
	offset := parameter{name: "offset", kind: kindNumber, about: "Bytes to skip."}
	filePath := parameter{
		name:     "path",
		required: true,
		aliases:  "file file_path filename",
		about:    "In the working folder.",
	}
	stdin := parameter{name: "stdin", kind: kindContent, aliases: "input", about: "Standard input."}
	timeout := parameter{name: "timeout_seconds", kind: kindNumber, aliases: "timeout", about: "To get more time."}
	env := parameter{name: "env", kind: kindVariables, aliases: "environment", about: "Variables, as NAME=value."}
	memory := parameter{name: "memory_mb", kind: kindNumber, aliases: "memory_mib", about: "To get more memory."}
	readable, installable := "In the working folder.", "The id from search_skills, owner/repo@skill, or a URL."
	if c.caller.Load().GetSessions() {
		readable = "In the working folder, /tmp or ~."
	}
	if mayUpload(c.caller.Load()) {
		installable = "The id from search_skills, owner/repo@skill, a URL, or ./FOLDER for one that you wrote."
	}

	tools := []definition{{
		Tool: Tool{
			Name: "load_skill", Title: "Load a skill", ReadOnly: true, Idempotent: true,
			Description: "Load an installed skill's instructions. " +
				"Do this first when a task matches its description, then follow them.",
		},
		parameters: []parameter{skillID},
		scope:      "read", handle: c.loadSkill,
	}, {
		Tool: Tool{
			Name: "run_skill_script", Title: "Run a skill's script", Destructive: true, OpenWorld: true,
			Description: "Run a skill's script in a sandbox, and get its output and changed files. " + c.aboutFolder(),
		},
		parameters: []parameter{
			skillID,
			{
				name:     "script",
				required: true,
				aliases:  "script_name script_path file_path path",
				about:    "Its path in the skill, such as scripts/run.py.",
			},
			{name: "args", kind: kindWords, aliases: "arguments argv", about: "One item each. No shell sees them."},
			stdin, timeout,
			{name: "as_module", kind: kindFlag, about: "Run it like python -m."},
			{name: "in_skill_folder", kind: kindFlag, about: "Start there, not in /workspace."},
			env, memory,
		},
		output: jsonschema.For[runOutput], scope: "run", handle: c.runScript,
	}, {
		Tool: Tool{
			Name: "read_skill_resource", Title: "Read a skill's file", ReadOnly: true, Idempotent: true,
			Description: "Read one of a skill's own files, such as a reference.",
		},
		alias: "load_skill_resource",
		parameters: []parameter{
			skillID,
			{name: "path", required: true, aliases: "resource resource_name file file_path", about: "In the skill."},
			offset,
		},
		scope: "read", handle: c.readSkillResource,
	}, {
		Tool: Tool{
			Name: "search_skills", Title: "Search for skills", ReadOnly: true, Idempotent: true, OpenWorld: true,
			Description: "Find skills for a task, installed or in a public directory. " +
				"Keep private data out of the query.",
		},
		parameters: []parameter{
			{name: "query", required: true, aliases: "q", about: "A few words on what needs doing."},
			{name: "limit", kind: kindNumber, defaultValue: defaultSearchLimit, about: "The most results."},
		},
		output: jsonschema.For[skillList], scope: "read", handle: c.searchSkills,
	}, {
		Tool: Tool{
			Name: "list_skills", Title: "List the installed skills", ReadOnly: true, Idempotent: true,
			Description: "List the installed skills. search_skills is shorter.",
		},
		parameters: []parameter{{name: "offset", kind: kindNumber, about: "Skills to skip."}},
		output:     jsonschema.For[skillList], scope: "read", handle: c.listSkills,
	}, {
		Tool: Tool{
			Name: "list_workspace_files", Title: "List the working folder", ReadOnly: true, Idempotent: true,
			Description: "List a folder's files, by default the working folder's.",
		},
		parameters: []parameter{
			{name: "path", aliases: "folder dir directory", about: readable},
			{name: "offset", kind: kindNumber, about: "Entries to skip."},
		},
		output: jsonschema.For[fileList], scope: "read", handle: c.listFiles,
	}, {
		Tool: Tool{
			Name: "read_workspace_file", Title: "Read a working file", ReadOnly: true, Idempotent: true,
			Description: "Read a text file, or look at an image.",
		},
		parameters: []parameter{{name: "path", required: true, aliases: filePath.aliases, about: readable}, offset},
		scope:      "read", handle: c.readFile,
	}, {
		Tool: Tool{
			Name: "write_workspace_file", Title: "Write a working file", Destructive: true, Idempotent: true,
			Description: "Create or replace a text file.",
		},
		parameters: []parameter{
			filePath,
			{name: "content", kind: kindContent, required: true, aliases: "contents text", about: "Its whole text."},
		},
		scope: "run", handle: c.writeFile,
	}, {
		Tool: Tool{
			Name: "edit_workspace_file", Title: "Edit a working file", Destructive: true,
			Description: "Replace one piece of a text file.",
		},
		parameters: []parameter{
			filePath,
			{
				name:     "old",
				kind:     kindContent,
				required: true,
				aliases:  "old_string old_str old_text",
				about:    "Exact text that it has only once.",
			},
			{
				name:     "new",
				kind:     kindContent,
				required: true,
				aliases:  "new_string new_str new_text",
				about:    "What replaces it.",
			},
		},
		scope: "run", handle: c.editFile,
	}, {
		Tool: Tool{
			Name: "run_code", Title: "Run your own code", Destructive: true,
			OpenWorld: len(c.caller.Load().GetOwnCodeHosts()) > 0,
			Description: "Run your own code or commands in the sandbox, in the working folder. " +
				"It gets well-known packages that it imports, and only " + describeOpenHosts(c.caller.Load()),
		},
		parameters: []parameter{
			{name: "skill_id", aliases: skillID.aliases, about: "A skill whose files and packages it needs."},
			{
				name:     "language",
				required: true,
				choices:  []string{"python", "bash", "javascript"},
				aliases:  "lang",
				about:    "Of the code.",
			},
			{name: "code", kind: kindContent, required: true, aliases: "source command", about: "The program."},
			stdin, timeout, env, memory,
		},
		output: jsonschema.For[runOutput], scope: "run", needs: (*skilldv1.Caller).GetOwnCode, handle: c.runCode,
	}, {
		Tool: Tool{
			Name: "processes", Title: "Manage background processes", Destructive: true, Idempotent: true,
			Description: "List what runs left in the background, such as a server started with &.",
		},
		parameters: []parameter{
			{name: "pid", kind: kindNumber, aliases: "id process", about: "Read this one's output."},
			{name: "stop", kind: kindFlag, aliases: "kill", about: "Stop it instead."},
		},
		scope: "run", needs: (*skilldv1.Caller).GetSessions, handle: c.processes,
	}}
	if c.delegated {
		return tools
	}
	tools = append(tools, definition{
		Tool: Tool{
			Name: "install_skill", Title: "Install a skill", Idempotent: true, OpenWorld: true,
			Description: "Install a skill that is not installed yet.",
		},
		parameters: []parameter{{
			name: "skill_id", required: true, aliases: "skill source name id url path", about: installable,
		}},
		output: jsonschema.For[skillList], scope: "install", handle: c.installSkill,
	})
	if c.options.Model == nil {
		return tools
	}
	return append(tools, definition{
		Tool: Tool{
			Name: "use_skill", Title: "Delegate to a skill", Destructive: true, OpenWorld: true,
			Description: "Have a subagent do a task with a skill, in the same working folder, " +
				"and get only its answer. " +
				"Prefer this to load_skill when you need the outcome and not the instructions.",
		},
		parameters: []parameter{
			skillID,
			{
				name:     "task",
				required: true,
				aliases:  "prompt",
				about:    "All that it must know and what to report. It sees nothing of this conversation.",
			},
		},
		scope: "read", handle: c.useSkill,
	})
}

// aboutFolder tells a model what the working folder is, so that it does not confuse
// it with the files of its own host.
func (c *Conversation) aboutFolder() string {
	if local, ok := c.folder.(*localFolder); ok {
		return "It starts in the working folder, a copy of " + quote(local.project.Dir) +
			" whose changes are written back. Give paths relative to that."
	}
	return "It starts in the working folder, whose files last. It sees no other files of yours."
}

func (d definition) answersTo(name string) bool {
	name = strings.TrimSpace(name)
	return strings.EqualFold(name, d.Name) || (d.alias != "" && name == d.alias)
}

func (d definition) allows(caller *skilldv1.Caller) bool {
	return slices.Contains(caller.GetScopes(), d.scope) && (d.needs == nil || d.needs(caller))
}

// describe returns the tool with its schemas. The input's uses only keywords that every model's API accepts.
func (d definition) describe() Tool {
	input := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	for _, p := range d.parameters {
		input.Properties[p.name] = p.schema()
		input.PropertyOrder = append(input.PropertyOrder, p.name)
		if p.required {
			input.Required = append(input.Required, p.name)
		}
	}
	tool := d.Tool
	tool.InputSchema = mustMarshal(input)
	if d.output != nil {
		output, err := d.output(nil)
		if err != nil {
			panic(err)
		}
		tool.OutputSchema = mustMarshal(output)
	}
	return tool
}

// signature shows a model that erred how to call the tool.
func (d definition) signature() string {
	var parts []string
	for _, p := range d.parameters {
		optional := "?"
		if p.required {
			optional = ""
		}
		parts = append(parts, `"`+p.name+`"`+optional+": "+p.expects())
	}
	return d.Name + " with {" + strings.Join(parts, ", ") + "}"
}
