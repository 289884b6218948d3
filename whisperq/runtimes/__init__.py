"""What runs a model. `base` has the protocol, `table` lists the runtimes, and each has a folder of its own."""

from whisperq.runtimes.base import Runtime, Usage
from whisperq.runtimes.loading import find_model, open_model, served_files
from whisperq.runtimes.placing import place
from whisperq.runtimes.table import ALL_RUNTIMES, EXPORTERS, RUNTIMES, SERVER, runtime_of
from whisperq.runtimes.variant import Endpoint, ExternalModel, Variant
