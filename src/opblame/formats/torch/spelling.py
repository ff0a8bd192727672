"""Steps as Python statements, for reproducers and for torch.compile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opblame.formats.torch.attributes import parameters_of
from opblame.formats.torch.program import Layout, Step

# These give a sequence even of one tensor.
_SEQUENCES = ("split", "chunk", "unbind", "meshgrid", "broadcast_tensors", "attention_forward", "native_multi_head")
# A compiler sees `x + y` as another call than `x.__add__(y)`.
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "matmul": "@", "mod": "%", "and": "&", "or": "|"}
_ARITHMETIC |= {"floordiv": "//", "pow": "**", "xor": "^"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_STATEMENTS = {
    **{f"__{name}__": f"{{y}} = {{0}} {sign} {{1}}" for name, sign in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{name}__": f"{{y}} = ({{1}}) {sign} {{0}}" for name, sign in _ARITHMETIC.items()},
    **{f"__i{name}__": f"{{y}} = {{0}}; {{y}} {sign}= {{1}}" for name, sign in _ARITHMETIC.items()},
    "__neg__": "{y} = -{0}",
    "__invert__": "{y} = ~{0}",
    "__getitem__": "{y} = {0}[{1}]",
    "__setitem__": "{0}[{1}] = {2}; {y} = {0}",
}


def spelled(steps: Sequence[Step], layouts: Mapping[str, Layout]) -> dict[str, Any]:
    """The `steps` with their `lines`, and the `variables` that those have for tensors."""
    made = {name for step in steps for name in step["outputs"]}
    read = dict.fromkeys(name for step in steps for name in step["inputs"] if name not in made)
    writer = Writer({name: f"x{index}" for index, name in enumerate(read)}, operators=True)
    steps = [{**step, "lines": list(writer.lines(step)), "breaks": breaks_graph(step, layouts)} for step in steps]
    return {"steps": steps, "variables": writer.names}


def breaks_graph(step: Step, layouts: Mapping[str, Layout]) -> bool:
    """A compiled graph ends where Python reads a value, and the tensors that live on are the next one's inputs."""
    return any(layouts[name].get("read_by_python") for name in step["outputs"])


@dataclass
class Writer:
    """Spells calls as statements. Only what has been checked to be a name goes into the code unquoted."""

    names: dict[str, str]
    # Python 2 lacks `@`, and reads `/` otherwise.
    operators: bool = False
    flattens: bool = False
    _made: list[str] = field(default_factory=list)

    def lines(self, call: Step) -> Iterator[str]:
        expression = self.names[call["inputs"][0]] if "views" in call else self._expression(call)
        results = [f"y{len(self._made) + index}" for index in range(len(call["outputs"]))]
        self._made += results
        if "views" in call:  # the write before it has happened in the same memory
            statement = f"{results[0]} = {expression}"
        elif self.operators and call["op"] in _STATEMENTS and call["call"].startswith("Tensor.") and not call["kwargs"]:
            statement = _STATEMENTS[call["op"]].format(*map(self._value, call["args"]), y=results[0])
        elif call["op"] == "__setitem__":
            statement = f"{expression}; {results[0]} = {self._value(call['args'][0])}"
        elif len(results) == 1 and "module" not in call and not any(word in call["op"] for word in _SEQUENCES):
            statement = f"{results[0]} = {expression}" + (".zero_()" if call.get("uninitialised") else "")
        else:
            self.flattens = True
            statement = f"[{', '.join(results)}] = picked({expression}, {call['picks']})"
        self.names |= zip(call["outputs"], results, strict=True)
        if "flags" in call:
            yield f"change({call['flags']!a})"
        if "autocast" in call:
            yield f"with torch.autocast(DEVICE.split(':')[0], torch.{checked(call['autocast'])}):"
        yield f"    {statement}" if "autocast" in call else statement

    def _expression(self, call: Step) -> str:
        args, parameters = list(map(self._value, call["args"])), parameters_of(call if "call" in call else None)
        # An older release may lack a keyword that only repeats the default.
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        keywords = [
            f"{checked(name)}={self._value(value)}"
            for name, value in call["kwargs"].items()
            if not name.startswith("_") and (name not in defaults or defaults[name] != value or name == "align_corners")
        ]
        if "module" in call:
            return f"MODULES[{call['module']!a}]({', '.join(args + keywords)})"
        path = checked(call["call"])
        if call.get("by_module"):
            return f"{checked(call['op'])}({', '.join(args + keywords)})"
        if path.endswith(".__get__"):
            return f"{args[0]}.{call['op']}"
        callee = f"{args.pop(0)}.{call['op']}" if path.startswith("Tensor.") else f"torch.{path}"
        return f"{callee}({', '.join(args + keywords)})"

    def _value(self, value: Any) -> str:
        match value:
            case list():
                return f"[{', '.join(map(self._value, value))}]"
            case {"tensor": name}:
                return self.names[name]
            case {"tuple": items}:
                return f"({', '.join(map(self._value, items))}{',' if len(items) == 1 else ''})"
            case {"dict": pairs}:
                return f"dict({self._value(pairs)})"
            case {"slice": parts}:
                return f"slice({', '.join(map(self._value, parts))})"
            case {"float": text}:
                return f"float({text!a})"
            case {"ellipsis": _}:
                return "Ellipsis"
            case {"torch": name}:
                return f"torch.{checked(name)}"
            case {"device": name}:
                return "torch.device(DEVICE)" if name == "own" else "torch.device('cpu')"
        return ascii(value)


def checked(path: str) -> str:
    if not all(part.isidentifier() for part in path.split(".")):
        raise ValueError(f"the worker gave {path!r} as a name")
    return path
