"""Runs Python in llm-sandbox's pool: a JSON request on each line of stdin, and its output on one of stdout."""

import json
import sys

from llm_sandbox import SandboxSession
from llm_sandbox.pool import PoolConfig, create_pool_manager


def serve(image: str) -> None:
    pool = create_pool_manager(
        backend="docker",
        config=PoolConfig(min_pool_size=1, max_pool_size=1),
        lang="python",
        image=image,
        # The image has Python already. Without a network, llm-sandbox could not make its venv.
        skip_environment_setup=True,
        runtime_configs={"network_mode": "none", "user": "root"},
    )
    try:
        # One session for all requests is its fastest way.
        with SandboxSession(lang="python", pool=pool) as session:
            session.execute_command("mkdir -p /sandbox")
            session.execute_command("ln -s /usr /sandbox/.sandbox-venv")
            for line in sys.stdin:
                result = session.run(json.loads(line))
                print(json.dumps(result.stdout + result.stderr), flush=True)
    finally:
        pool.close()


if __name__ == "__main__":
    serve(sys.argv[1])
