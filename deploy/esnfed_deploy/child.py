"""A hub or a site as the child of a trial: `hub FOLDER`, or `site KEY=VALUE...` with its node config."""

import sys
from pathlib import Path

from esnfed_core.errors import EsnfedError
from esnfed_deploy.processes import exit_with_parent


def _serve(role: str, *arguments: str) -> None:
    if role == "hub":
        from esnfed_deploy.hub import serve_hub
        from esnfed_server.kit import HubKit

        serve_hub(HubKit(Path(*arguments)))
    else:
        from esnfed_deploy.node import serve_site

        serve_site(dict(argument.split("=", 1) for argument in arguments))


if __name__ == "__main__":
    exit_with_parent()
    try:
        _serve(*sys.argv[1:])
    except EsnfedError as error:
        sys.exit(str(error))
