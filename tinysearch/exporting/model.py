"""An export as tinysearch itself uses it: the runtime's model, with the whole task and manifest."""

from tinysearch.runtime import model as runtime
from tinysearch.runtime.model import Engine, open_session
from tinysearch.runtime.model import Input as Input
from tinysearch.tasks import task_for
from tinysearch.workdir.export_folder import Export


class Model(runtime.Model):
    """What `tinysearch.load` gives. It reads long text, applies thresholds and adds prefixes as the export says."""

    def __init__(self, export: Export, engine: Engine | None = None, device: str = "cpu") -> None:
        self.export, self.task = export, task_for(export.manifest.goal)
        folder = export.for_serving
        super().__init__(folder, folder.read_splitter(), engine or open_session(folder, device))
