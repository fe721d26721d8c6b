"""The attributes that a pilot answers, and the Glue names that gLite files ask for them by."""

from collections.abc import Callable, Mapping
from typing import Any

from pilotage_common.resources import MAX_SECONDS

PILOT_ATTRIBUTES = frozenset(
    """site host cores freecores memory disk gpus timeleft ttl architecture os platforms tags
    packages cpumodel cpufeatures gpumodel gpumemory cvmfs""".split()  # noqa: SIM905
)


def _same(value: Any) -> Any:
    return value


def _minutes(seconds: float) -> int:
    return int(seconds // 60) if 0 <= seconds < MAX_SECONDS else MAX_SECONDS // 60


# A pilot stands for a whole computing element, whose queue is always open and empty.
_CONSTANT: dict[str, object] = {
    "gluecestatestatus": "Production",
    "gluecestateestimatedresponsetime": 0,
    "gluecestateworstresponsetime": 0,
    "gluecestatewaitingjobs": 0,
    "glueceimplementationname": "Pilotage",
    "glueceinfolrmstype": "pilotage",
    "gluehostnetworkadapteroutboundip": True,  # or it could not have reached central
}
_DERIVED: dict[str, tuple[str, Callable[[Any], object]]] = {
    "glueceuniqueid": ("site", _same),
    "gluecename": ("site", _same),
    "gluesitename": ("site", _same),
    "gluesiteuniqueid": ("site", _same),
    "glueceinfohostname": ("host", _same),
    "glueceinfototalcpus": ("cores", _same),
    "gluehostarchitecturesmpsize": ("cores", _same),
    "gluesubclusterlogicalcpus": ("cores", _same),
    "gluecestatefreecpus": ("freecores", _same),
    "gluecestatefreejobslots": ("freecores", _same),
    "gluehostmainmemoryramsize": ("memory", _same),
    "gluehostmainmemoryvirtualsize": ("memory", _same),
    "gluecepolicymaxcputime": ("timeleft", _minutes),
    "gluecepolicymaxwallclocktime": ("timeleft", _minutes),
    "gluehostarchitectureplatformtype": ("architecture", _same),
    "gluehostoperatingsystemname": ("os", lambda text: str(text).partition(" ")[0]),
    "gluehostoperatingsystemrelease": ("os", lambda text: str(text).partition(" ")[2]),
    "gluehostprocessormodel": ("cpumodel", _same),
}
_SOFTWARE = "gluehostapplicationsoftwareruntimeenvironment"

GLUE_ATTRIBUTES = frozenset([*_CONSTANT, *_DERIVED, _SOFTWARE])


def answer(attributes: Mapping[str, Any]) -> dict[str, object]:
    """Returns a pilot's attributes with the Glue ones added. A site's own Glue values win."""
    glue = dict(_CONSTANT)
    for name, (ours, convert) in _DERIVED.items():
        value = attributes.get(ours)
        if value is not None and (convert is not _minutes or isinstance(value, int | float)):
            glue[name] = convert(value)
    lists = [attributes.get(name, ()) for name in ("tags", "packages")]
    glue[_SOFTWARE] = tuple(item for each in lists if isinstance(each, tuple) for item in each)
    return glue | dict(attributes)
