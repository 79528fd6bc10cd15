"""Brings a process's environment variables to the workers of a fork server."""

import os
from multiprocessing.context import get_spawning_popen
from typing import Any


class ParentVariables:
    """Gives a fork server's worker the variables that its parent has, when the worker receives this object.

    Such workers, which Python uses from 3.14 on, otherwise have the variables from when the very first of them started.
    They would miss an endpoint or a login that was set later, and ask another server. A pickle for any other use holds
    no variables, since they may be secrets, and since a Ray node has its own.
    """

    def __reduce__(self) -> Any:
        if getattr(get_spawning_popen(), "method", None) == "forkserver":
            return _adopt, (dict(os.environ),)
        return ParentVariables, ()


def _adopt(variables: dict[str, str]) -> ParentVariables:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
    return ParentVariables()
