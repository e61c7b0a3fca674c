"""Gets the slow imports of a command that needs torch under way, in every process at once."""

import gc
from typing import Any

from epsball.cli.once import EachOptionOnce
from epsball.importing import imported
from epsball.workers.launcher import standing_by


class WithTorch(EachOptionOnce):
    def invoke(self, ctx: Any) -> Any:
        with standing_by(ctx.params.get("workers")):
            imported("epsball.evaluation.request")
            gc.freeze()  # So that no later collection walks through them.
            return super().invoke(ctx)
