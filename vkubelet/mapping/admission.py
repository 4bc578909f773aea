"""Generates the ValidatingAdmissionPolicy that refuses a mistaken annotation.

The API server evaluates it alone, so it needs nothing of Sluice to be running.
"""

import json
from collections.abc import Iterator

from sluice.core import names
from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm.sbatch import table, values
from vkubelet.mapping import dialect, other_bridges

_NAME = "sbatch-annotations.sluice.dev"
_RESOURCES = {
    "": ["pods", "replicationcontrollers"],
    "batch": ["jobs", "cronjobs"],
    "apps": ["deployments", "replicasets", "statefulsets"],
}
_HOLDERS = ("", ".?spec.?template", ".?spec.?jobTemplate", ".?spec.?jobTemplate.?spec.?template")
_POD_SPECS = (".?spec", ".?spec.?template.?spec", ".?spec.?jobTemplate.?spec.?template.?spec")
_OWN = (names.SBATCH_PREFIX, names.GANG_ANNOTATION, names.MPI_ANNOTATION)
_PREFIXES = (*_OWN, names.SLINKY_PREFIX, names.INTERLINK_PREFIX)


def render() -> str:
    header = "# Generated from slurm_bridge/slurm/sbatch by hack/generate. Do not edit.\n"
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": _NAME}}
    binding = {"policyName": _NAME, "validationActions": ["Deny"]}
    bodies = [
        common | {"kind": "ValidatingAdmissionPolicy", "spec": _policy()},
        common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
    return header + dialect.dump(bodies)


def _policy() -> Json:
    rules = [
        {
            "apiGroups": [group],
            "apiVersions": ["v1"],
            "operations": ["CREATE", "UPDATE"],
            "resources": resources,
        }
        for group, resources in _RESOURCES.items()
    ]
    concerned = " || ".join(f"k.startsWith('{prefix}')" for prefix in _PREFIXES)
    return {
        # The virtual kubelet checks again, so a fault here need never stop a pod.
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": rules},
        "matchConditions": [
            {
                "name": "has-sbatch-annotations",
                "expression": (
                    # Most requests are for plain pods, and end at the first line.
                    "(object.kind != 'Pod' || has(object.metadata.annotations)) &&\n"
                    f"{_annotations('object')}.exists(m, m.exists(k, {concerned}))"
                ),
            }
        ],
        "variables": [{"name": name, "expression": text} for name, text in _variables().items()],
        "validations": [
            {
                "expression": "size(variables.mistakes) == 0",
                "messageExpression": (
                    "'Annotation ' + variables.mistakes[0] + ': ' + (\n"
                    "variables.key in variables.rules ? variables.rules[variables.key][1] :\n"
                    "'There is no such annotation. Did you mean ' + variables.nearest + '?')"
                ),
                "message": "An sbatch annotation is mistaken. Run sluice explain on the file.",
            }
        ],
    }


def _variables() -> dict[str, str]:
    rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(rule)}" for key, *rule in _rules())
    classes = ", ".join(f"dyn(object){spec}.?runtimeClassName.orValue('')" for spec in _POD_SPECS)
    longest = max(len(key.partition("/")[2]) for key, *_ in _rules())
    return {
        "rules": f"{{\n{rows}\n}}",
        # The other bridges may still be running pods of their own.
        "prefixes": (
            f"'{names.RUNTIME_CLASS}' in [{classes}]\n"
            f"? {json.dumps(_PREFIXES)} : {json.dumps(_OWN)}"
        ),
        "old": f"oldObject == null ? [] : {_annotations('oldObject')}",
        # What an object has already must not block its updates, such as a finalizer's removal.
        "found": (
            f"{_annotations('object')}.map(m, m.filter(k,\n"
            # A script's options are many more, and Slurm judges their values.
            f"!('{names.SCRIPT_ANNOTATION}' in m) &&\n"
            "variables.prefixes.exists(p, k.startsWith(p)) &&\n"
            "!variables.old.exists(o, k in o && o[k] == m[k]) &&\n"
            "!(k.lowerAscii() in variables.rules && variables.rules[k.lowerAscii()][0] != '' &&\n"
            f"size(m[k].trim()) <= {values.MAX_LENGTH} &&\n"
            "m[k].trim().matches(variables.rules[k.lowerAscii()][0]))))"
        ),
        "mistakes": " + ".join(f"variables.found[{index}]" for index in range(len(_HOLDERS))),
        "key": "variables.mistakes[0].lowerAscii()",
        "prefix": "variables.key.split('/')[0] + '/'",
        "word": "variables.key.split('/')[1]",
        "names": "variables.rules.map(k, k.startsWith(variables.prefix), k.split('/')[1])",
        "places": json.dumps(list(range(longest + 1))),
        # The measure of slurm_bridge.slurm.sbatch.checks.nearest.
        "likeness": (
            "variables.names.map(n, (size(variables.places.filter(i, i <= size(n) &&\n"
            "('^' + variables.word + '$').contains(('^' + n + '$').substring(i, i + 2)))) +\n"
            "size(n.split('').filter(c, variables.word.contains(c))))\n"
            "* 1000 / (size(n) + size(variables.word)))"
        ),
        "nearest": (
            "variables.prefix +\n"
            "variables.names[variables.likeness.indexOf(variables.likeness.max())]"
        ),
    }


def _annotations(root: str) -> str:
    maps = (f"dyn({root}){holder}.?metadata.?annotations.orValue({{}})" for holder in _HOLDERS)
    return "[" + ",\n".join(maps) + "]"


def _rules() -> Iterator[tuple[str, str, str]]:
    """Each annotation, the pattern of its values (none, if it is refused), and the advice."""
    for name, option in table.OPTIONS.items():
        yield names.SBATCH_PREFIX + name, *_of_option(option)
    yield names.GANG_ANNOTATION, *_of_form(values.one_of("true", "false"))
    yield names.MPI_ANNOTATION, *_of_form(values.one_of(*wellknown.MPI_TYPES))
    for suffix, name in other_bridges.SLINKY_OPTIONS.items():
        form = other_bridges.SLINKY_FORMS.get(suffix)
        form = other_bridges.ANYTHING if other_bridges.is_needless(name) else form
        rule = _of_form(form) if form else _of_option(table.OPTIONS[name])
        yield names.SLINKY_PREFIX + suffix, *rule
    ignored = dict.fromkeys(other_bridges.INTERLINK_IGNORED, other_bridges.ANYTHING)
    for suffix, form in (other_bridges.INTERLINK_READ | ignored).items():
        yield names.INTERLINK_PREFIX + suffix, *_of_form(form)
    for suffix, remedy in other_bridges.INTERLINK_REFUSED.items():
        yield names.INTERLINK_PREFIX + suffix, "", f"Sluice does not support it: {remedy}."


def _of_option(option: table.Option) -> tuple[str, str]:
    if option.objection:
        return "", f"A pod cannot have --{option.name}: {option.objection}."
    return _of_form(option.form)


def _of_form(form: values.Form) -> tuple[str, str]:
    return f"(?i)^({form.pattern})$", f"Its value is not valid. Give {form.advice}."
