"""Works out what agents must be kept from, under the definitions in force."""

from schedsup.config import DEFAULT_NAMES
from schedsup.state.catalog import Catalog
from schedsup.state.project import Project
from schedsup_actors.model.jobs import Protected


class Protection:
    def __init__(self, project: Project, catalog: Catalog) -> None:
        self._project = project
        self._catalog = catalog

    def current(self) -> Protected:
        """The config's files, and any that would be found in its place at the next start."""
        files = list(self._catalog.config.files)
        if (path := self._project.config_path) and path.name in DEFAULT_NAMES:
            files += map(path.with_name, DEFAULT_NAMES[: DEFAULT_NAMES.index(path.name)])
        return Protected(tuple(str(file.absolute()) for file in files))
