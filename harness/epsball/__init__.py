"""How robust is this classifier, really?

Every public name is imported on first use, so that `import epsball` does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from epsball.importing import imported

if TYPE_CHECKING:
    from epsball.ascent import Loss as Loss
    from epsball.ascent import Slope as Slope
    from epsball.ascent import Steepest as Steepest
    from epsball.ascent import StepRule as StepRule
    from epsball.ascent import ascend as ascend
    from epsball.corruption import Corruption as Corruption
    from epsball.defending.bases import Detector as Detector
    from epsball.defending.bases import Lessons as Lessons
    from epsball.defending.bases import Seen as Seen
    from epsball.defending.bases import Transformation as Transformation
    from epsball.defending.fitted import FittedDetector as FittedDetector
    from epsball.defending.guard import Undetected as Undetected
    from epsball.errors import EpsballError as EpsballError
    from epsball.errors import PluginError as PluginError
    from epsball.errors import Unsupported as Unsupported
    from epsball.evaluation.certify import certify as certify
    from epsball.evaluation.evaluate import evaluate as evaluate
    from epsball.evaluation.ladder import Ladder as Ladder
    from epsball.evaluation.preparation import Preparation as Preparation
    from epsball.evaluation.progress import Progress as Progress
    from epsball.evaluation.referee import Verdict as Verdict
    from epsball.evaluation.result import Result as Result
    from epsball.evaluation.search import Search as Search
    from epsball.evaluation.shard import Shard as Shard
    from epsball.evaluation.task import Task as Task
    from epsball.evaluation.task import WhiteBox as WhiteBox
    from epsball.evaluation.verify import Verification as Verification
    from epsball.evaluation.verify import verify as verify
    from epsball.evaluation.watch import Watch as Watch
    from epsball.goals import GOALS as GOALS
    from epsball.goals import Goal as Goal
    from epsball.goals import Targeted as Targeted
    from epsball.goals import Untargeted as Untargeted
    from epsball.hookspecs import API_VERSION as API_VERSION
    from epsball.hookspecs import hookimpl as hookimpl
    from epsball.loading.folders import folder_files as folder_files
    from epsball.loading.methods import Wrapper as Wrapper
    from epsball.loading.optional import require as require
    from epsball.loading.pictures import Framing as Framing
    from epsball.loading.pictures import Inputs as Inputs
    from epsball.loading.public import load_data as load_data
    from epsball.loading.public import load_model as load_model
    from epsball.methods import Attack as Attack
    from epsball.methods import Certifier as Certifier
    from epsball.methods import Dataset as Dataset
    from epsball.methods import Model as Model
    from epsball.methods import Suite as Suite
    from epsball.methods import VotingCertifier as VotingCertifier
    from epsball.options import Count as Count
    from epsball.options import NonNegative as NonNegative
    from epsball.options import Positive as Positive
    from epsball.options import Several as Several
    from epsball.options import Share as Share
    from epsball.reporting.report import Report as Report
    from epsball.reporting.tables import Table as Table
    from epsball.rows import assign as assign
    from epsball.rows import lowest_of_each as lowest_of_each
    from epsball.rows import per_row as per_row
    from epsball.rows import sort_rows_ as sort_rows_
    from epsball.studies.compare import compare as compare
    from epsball.studies.corruptions import corruptions as corruptions
    from epsball.studies.curve import Curves as Curves
    from epsball.studies.curve import curve as curve
    from epsball.studies.explain import explain as explain
    from epsball.studies.pictures import pictures as pictures
    from epsball.studies.shift import shift as shift
    from epsball.studies.table import table as table
    from epsball.target.counted import Pull as Pull
    from epsball.target.counted import Target as Target
    from epsball.target.engines import Lens as Lens
    from epsball.threat.ball import Region as Region
    from epsball.threat.ball import Threat as Threat
    from epsball.threat.levels import fill_level as fill_level
    from epsball.threat.norms import NORMS as NORMS
    from epsball.threat.norms import Counting as Counting
    from epsball.threat.norms import Norm as Norm
    from epsball.threat.props import Prop as Prop
    from epsball.training.augment import augment as augment
    from epsball.training.batch import Batch as Batch
    from epsball.training.defense import TrainingDefense as TrainingDefense
    from epsball.training.run import TrainingProgress as TrainingProgress
    from epsball.training.train import Trained as Trained
    from epsball.training.train import train as train
else:
    _PUBLIC = {
        "ascent": "Loss Slope Steepest StepRule ascend",
        "defending.bases": "Detector Lessons Seen Transformation",
        "defending.fitted": "FittedDetector",
        "defending.guard": "Undetected",
        "errors": "EpsballError PluginError Unsupported",
        "evaluation.certify": "certify",
        "evaluation.evaluate": "evaluate",
        "evaluation.ladder": "Ladder",
        "evaluation.preparation": "Preparation",
        "evaluation.progress": "Progress",
        "evaluation.referee": "Verdict",
        "evaluation.result": "Result",
        "evaluation.search": "Search",
        "evaluation.shard": "Shard",
        "evaluation.task": "Task WhiteBox",
        "evaluation.verify": "Verification verify",
        "evaluation.watch": "Watch",
        "goals": "GOALS Goal Targeted Untargeted",
        "hookspecs": "API_VERSION hookimpl",
        "loading.folders": "folder_files",
        "loading.methods": "Wrapper",
        "loading.optional": "require",
        "loading.pictures": "Framing Inputs",
        "loading.public": "load_data load_model",
        "methods": "Attack Certifier Dataset Model Suite VotingCertifier",
        "options": "Count NonNegative Positive Several Share",
        "reporting.report": "Report",
        "reporting.tables": "Table",
        "rows": "assign lowest_of_each per_row sort_rows_",
        "studies.curve": "Curves curve",
        "target.counted": "Pull Target",
        "target.engines": "Lens",
        "threat.ball": "Region Threat",
        "threat.levels": "fill_level",
        "threat.norms": "NORMS Counting Norm",
        "threat.props": "Prop",
        "training.augment": "augment",
        "training.batch": "Batch",
        "training.defense": "TrainingDefense",
        "training.run": "TrainingProgress",
        "training.train": "Trained train",
        "corruption": "Corruption",
        "studies.corruptions": "corruptions",
        "studies.compare": "compare",
        "studies.pictures": "pictures",
        "studies.table": "table",
        "studies.shift": "shift",
        "studies.explain": "explain",
    }
    _HOMES = {name: module for module, names in _PUBLIC.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'epsball' has no attribute {name!r}")
        return getattr(imported(f"epsball.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
