import os
from types import SimpleNamespace

_CAPABILITY = os.environ.get("FAKE_CAPABILITY")
current_platform = SimpleNamespace(
    device_type="cuda" if _CAPABILITY else "cpu",
    get_device_capability=lambda: tuple(map(int, _CAPABILITY.split("."))),
)
