"""The live view as a Jupyter widget."""

from typing import Any

import traitlets
from anywidget import AnyWidget

from bayesbn.presentation.explorer.view import View, asset


class Explorer(AnyWidget):
    """A network whose beliefs follow the evidence that is clicked or typed into it."""

    _esm, _css = asset("explorer.js"), asset("explorer.css")
    scene = traitlets.Dict().tag(sync=True)
    shown = traitlets.Dict().tag(sync=True)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._view = View(*arguments, **options)
        super().__init__(scene=self._view.scene, shown=self._view.shown)
        self.on_msg(self._answer)

    def _answer(self, _: Any, request: dict[str, Any], buffers: Any) -> None:
        self.send({"id": request["id"], "reply": self._view.reply(request)})
        # A view that is opened later starts from here.
        self.shown = self._view.shown

    @property
    def arguments(self) -> dict[str, Any]:
        """The ``evidence``, ``do`` and ``group`` on show, to pass to `query` or `plot_graph`."""
        return self._view.arguments

    def __repr__(self) -> str:
        return "A live view of the network. It shows in a running Jupyter notebook."
