"""From a hub name or a folder to the graphs that its config.json calls for."""

from os import PathLike

from tsrt.errors import InputError
from tsrt.export import chronos2, moment
from tsrt.export.graph import Plan
from tsrt.models import adapters, checkpoints
from tsrt.models.chronos2.checkpoint import is_chronos2, load_chronos2
from tsrt.models.exported.manifest import KIND as EXPORTED
from tsrt.models.moment.checkpoint import is_moment, load_moment
from tsrt.names import ALIGN, CLASSIFIER, CONTEXT, VISION

_VISION = (VISION, "vit_mae", "vit", "swin")
_ADVICE = {
    EXPORTED: "Give the model that it was exported from.",
    CONTEXT: "Export its forecaster/ folder, and the rest with `tsrt export llm`.",
}


def plan_for(name: str | PathLike[str], fixed: dict[str, int]) -> Plan:
    """`fixed` holds those of length, period and horizon that were given."""
    stored = checkpoints.read_config(adapters.base_of(name) or name)
    kind = str(stored.get("tsrt_kind") or stored.get("model_type") or "another kind of model")
    if kind in _VISION:
        from tsrt.export.vision import forecaster_plan

        return forecaster_plan(name, **fixed)
    if kind == CLASSIFIER:
        from tsrt.export.vision import classifier_plan

        refuse_fixed(name, fixed, but="length")
        return classifier_plan(name, **fixed)
    if not (kind == ALIGN or is_moment(stored) or is_chronos2(stored)):
        advice = _ADVICE.get(
            kind,
            "Chronos-2, MOMENT, TS-Align, image classifiers and vision forecasters export as "
            "graphs; for a language model, use `tsrt export llm`.",
        )
        raise InputError(f"{name} is of the kind {kind!r}, which cannot be traced. {advice}")
    refuse_fixed(name, fixed)
    if kind == ALIGN:
        from tsrt.export import align

        return align.plan(name)
    if is_moment(stored):
        return moment.plan(load_moment(name))
    return chronos2.plan(load_chronos2(name))


def refuse_fixed(name: object, fixed: dict[str, int], but: str = "") -> None:
    if spare := [option for option in fixed if option != but]:
        raise InputError(f"The export of {name} has no {spare[0]} to fix. Leave it out.")
