"""How long each tuner takes to work out which configurations a T1 file's conditions allow. Needs no GPU.

Kernel Tuner builds the list of them. `tune check --enumerate` visits each in turn, and keeps no list, as a search
needs none.
"""

import ast
import json
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from kernel_tuner.searchspace import Searchspace

from support.common import Record, print_table, run_tune

# Lua and Python agree on all of these, for negative operands too.
OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "^",
    ast.Eq: "==", ast.NotEq: "~=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "-",
}  # fmt: skip

SCRIPT = """return task {{
  name = "enumeration",
  shapes = {{ one = {{ elements = 1 }} }},
  tensors = function(s) return {{ x = input("f32", s.elements), y = output("f32", s.elements) }} end,
  reference = function(t) return {{ y = ref.scale(t.x, 2) }} end,
  params = {{ {params} }},
  constraints = {{ {constraints} }},
  plan = function() return launch {{ code = "__global__ void idle() {{}}", kernel = "idle", grid = 1, block = 1 }} end,
}}
"""


def to_lua(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Constant(value):
            return json.dumps(value)
        case ast.UnaryOp(operator, operand) if type(operator) in OPERATORS:
            return f"({OPERATORS[type(operator)]} {to_lua(operand)})"
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            return f"({to_lua(left)} {OPERATORS[type(operator)]} {to_lua(right)})"
        case ast.BoolOp(operator, terms):
            return "(" + f" {OPERATORS[type(operator)]} ".join(map(to_lua, terms)) + ")"
        case ast.Compare(first, operators, rest) if all(type(operator) in OPERATORS for operator in operators):
            links = zip(operators, pairwise(map(to_lua, [first, *rest])), strict=True)
            return "(" + " and ".join(f"{left} {OPERATORS[type(op)]} {right}" for op, (left, right) in links) + ")"
    raise ValueError(f"cannot put '{ast.unparse(node)}' into Lua")


def write_script(values: dict[str, list[object]], conditions: list[str], path: Path) -> None:
    params = [f"{name} = {{ {json.dumps(choices)[1:-1]} }}" for name, choices in values.items()]
    constraints = []
    for index, condition in enumerate(conditions):
        tree = ast.parse(condition, mode="eval").body
        names = sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)})
        constraints.append(f"condition_{index} = function({', '.join(names)}) return {to_lua(tree)} end")
    path.write_text(SCRIPT.format(params=", ".join(params), constraints=",\n    ".join(constraints)))


def literal_values(parameter: Record) -> list[object]:
    try:
        return list(ast.literal_eval(str(parameter["Values"])))
    except ValueError as error:
        raise ValueError(f"the values of {parameter['Name']} must be a plain list") from error


def timed(count: Callable[[], int]) -> Record:
    started_s = time.perf_counter()
    return {"allowed": count(), "seconds": time.perf_counter() - started_s}


def compare_enumeration(t1_path: Path, tune: str, repeats: int) -> Record:
    """Ours is timed as a whole process, Kernel Tuner as its Searchspace constructor alone. Each one's best counts."""
    space = json.loads(t1_path.read_text())["ConfigurationSpace"]
    values = {parameter["Name"]: literal_values(parameter) for parameter in space["TuningParameters"]}
    conditions = [condition["Expression"] for condition in space.get("Conditions", [])]
    runs: dict[str, list[Record]] = {"tune": [], "kernel_tuner": []}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "enumeration.lua")
        write_script(values, conditions, script)
        check = ("check", "--space", str(script), "--enumerate", "--json")
        for _ in range(repeats):
            runs["tune"].append(timed(lambda: json.loads(run_tune(tune, *check))["visited"]))
            runs["kernel_tuner"].append(timed(lambda: Searchspace(values, list(conditions), sys.maxsize).size))
    ours, theirs = (min(side, key=lambda run: run["seconds"]) for side in runs.values())
    if ours["allowed"] != theirs["allowed"]:
        raise ValueError(f"tune counts {ours['allowed']} configurations and Kernel Tuner {theirs['allowed']}")
    ratio = theirs["seconds"] / ours["seconds"]
    print_table(
        ["space", "allowed", "tune (ms)", "Kernel Tuner (ms)", "ratio"],
        [[t1_path.stem, ours["allowed"], 1e3 * ours["seconds"], 1e3 * theirs["seconds"], ratio]],
    )
    return {"space": t1_path.stem, "ratio": ratio, "runs": runs}
