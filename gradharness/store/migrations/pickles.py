"""The pickles in run folders, which name classes and functions by their modules."""

import pickle
from typing import Any

# A module that has moved; or as MODULE:NAME, one name. Add a row when you rename what a pickle can
# hold, which is `Payload` and the functions that the reducers in `live/` return.
RENAMED = {
    "gradharness.live.parcel:Parcel": "gradharness.live.unpack:Payload",
    "gradharness.live.replay:Step": "gradharness.live.recordings:RecordedCall",
    "gradharness.live.unpack:kept": "gradharness.live.recordings:kept",
    "gradharness.worker.state.distributed": "gradharness.worker.setup.distributed",
}
# The fields that a `Payload` has gained since journal format 2.
ADDED_TO_PAYLOAD: dict[str, Any] = {"objects": {}, "switches": [], "autocast": {}, "sharded": []}


class Unpickler(pickle.Unpickler):
    """torch.load finds it by this name in the module that it is given."""

    def find_class(self, module: str, name: str) -> Any:
        now = RENAMED.get(f"{module}:{name}", f"{RENAMED.get(module, module)}:{name}")
        return super().find_class(*now.split(":"))
