"""Why a model takes the time that it does: by estimate, for `explain`, and by watching it, for `profile`."""
