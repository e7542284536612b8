"""Import this before PraisonAI or LiteLLM, which otherwise fetch price lists and tokenizers, and send telemetry."""

import atexit
import os
import shutil
import socket
import tempfile
from importlib.util import find_spec

if not find_spec("litellm"):
    raise ModuleNotFoundError("PraisonAI's tests need LiteLLM.", name="litellm")

_home = tempfile.mkdtemp(prefix="praisonai-")
atexit.register(shutil.rmtree, _home, ignore_errors=True)
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    DO_NOT_TRACK="true",
    PRAISONAI_HOME=_home,
    TIKTOKEN_CACHE_DIR=os.path.join(os.path.dirname(find_spec("litellm").origin), "litellm_core_utils", "tokenizers"),
)


def loopback_only(refused, resolve=socket.getaddrinfo):
    """A `socket.getaddrinfo` that resolves nothing else, and lists in `refused` what it was asked for."""

    def getaddrinfo(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(host)
            raise socket.gaierror(f"A test tried to reach {host!r}.")
        return resolve(host, *args, **options)

    return getaddrinfo
