"""Names a TrainJob's dataset from Kubeflow's SDK, for the runtimes in `deploy/kubeflow`."""

import os
from collections.abc import Sequence
from typing import Any

from kubeflow.trainer import options as sdk

from shardfeed import _arguments, _native
from shardfeed._errors import UsageError

__all__ = ["dataset"]

_SIDECAR = "shardfeed"
# A TrainJob takes one patch from each manager, and the SDK's own is left for the user's.
_MANAGER = "shardfeed/dataset"
# Options of `shardfeed serve` that a Loader has no keyword for, or takes otherwise.
_OF_SERVE = ("streamed", "peers", "seq_len", "packing", "overlong")
_MAY_BE_URLS = ("source", "mirror", "checksums", "metadata", "tokenizer")


def dataset(
    source: str | os.PathLike[str] | Sequence[str] | None, *, jobs: str | Sequence[str] = "node", **options: Any
) -> sdk.RuntimePatch:
    """An entry for `TrainerClient().train(options=[…])`, which tells each pod's sidecar what to serve.

    Args:
        source: As a Loader's; a path is one in the sidecar. None leaves it to the Secret `shardfeed`.
        jobs: The runtime's jobs that have a sidecar. DeepSpeed's are `["node", "launcher"]`.
        **options: Dataset and cache options, and `streamed`, `peers`, `seq_len`, `packing` and `overlong` of
            `shardfeed serve`.
    """
    variables = [
        # Kubernetes would expand `$(NAME)`.
        {"name": f"SHARDFEED_{name.upper()}", "value": "\n".join(values).replace("$", "$$")}
        for name, values in _values(source, options).items()
    ]
    pod = sdk.PodTemplatePatch(spec=sdk.PodSpecPatch(init_containers=[sdk.ContainerPatch(_SIDECAR, env=variables)]))
    template = sdk.JobTemplatePatch(spec=sdk.JobSpecPatch(template=pod))
    patched = [sdk.ReplicatedJobPatch(name, template) for name in _arguments.texts("jobs", jobs)]
    job_set = sdk.JobSetTemplatePatch(spec=sdk.JobSetSpecPatch(replicated_jobs=patched))
    patch = sdk.RuntimePatch(sdk.TrainingRuntimeSpecPatch(template=job_set))
    patch.manager = _MANAGER
    return patch


def _values(source: Any, options: dict[str, Any]) -> dict[str, list[str]]:
    if not isinstance(options.get("tokenizer"), str | os.PathLike | None):
        raise UsageError("a sidecar cannot be sent a live tokenizer\nhint: give its name on the Hub")
    of_serve = {name: options.pop(name, None) for name in _OF_SERVE}
    values = {} if source is None else {"source": _arguments.texts("source", source)}
    for name, value in _arguments.keywords(dataset, options):
        values.setdefault("text_pair" if name == "text_column" and name in values else name, []).append(value)
    values |= {name: _arguments.spelled(name, given) for name, given in of_serve.items() if given is not None}
    for name in _MAY_BE_URLS:
        if any(_native.redact(value) != value for value in values.get(name, [])):
            raise UsageError(
                f"{name} may hold a secret, and all who can list TrainJobs could read it\n"
                f"hint: pass None, and put it in the Secret `shardfeed` as SHARDFEED_{name.upper()}"
            )
    return values
