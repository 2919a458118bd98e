"""Checks pjrt/Api.hpp against XLA's own header, which TensorFlow's wheel holds."""

import importlib.util
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STRUCTS = {
    "NamedValue": "NamedValue",
    "Program": "Program",
    "ExecuteOptions": "ExecuteOptions",
    "TiledLayout": "Buffer_MemoryLayout_Tiled",
    "Layout": "Buffer_MemoryLayout",
    "LogicalIds": "LogicalDeviceIds",
    "ErrorFunctions": "Error_FunctionTable",
    "MemoryFunctions": "Memory_FunctionTable",
    "Version": "Api_Version",
    "Api": "Api",
    "Extension": "Extension_Base",
}
ENUMS = {
    "Code": "Error_Code",
    "ElementType": "Buffer_Type",
    "ValueType": "NamedValue",
    "ExtensionType": "Extension_Type",
    "LayoutType": "Buffer_MemoryLayout_Type",
}


def fields_match(ours, theirs, fields):
    yield f"sizeof({ours}) <= sizeof(PJRT_{theirs})"
    for field in filter(str.strip, fields.split(";")):
        name = re.search(r"\(\*(\w+)\)|(\w+)\s*$", field).group(1, 2)
        name = name[0] or name[1]
        yield f"offsetof({ours}, {name}) == offsetof(PJRT_{theirs}, {name})"
        if not re.search("Text|List<|Unused<", field):
            yield f"sizeof({ours}::{name}) == sizeof(PJRT_{theirs}::{name})"


def claims(text):
    yield "majorVersion == PJRT_API_MAJOR && minorVersion <= PJRT_API_MINOR"
    yield "sizeof(Api) + functionCount * sizeof(void *) <= sizeof(PJRT_Api)"
    for name, slot, fields in re.findall(
        r"^QUADREL_PJRT_CALL\((\w+),\s*(\d+),([^)]*)\)", text, re.M
    ):
        yield f"sizeof(Api) + {slot} * sizeof(void *) == offsetof(PJRT_Api, PJRT_{name})"
        yield from fields_match(name, f"{name}_Args", fields)
    size = "sizeof(Extension) + layoutFunctionCount * sizeof(void *)"
    yield f"{size} <= sizeof(PJRT_Layouts_Extension)"
    for name, slot, fields in re.findall(
        r"^QUADREL_PJRT_LAYOUTS_CALL\((\w+),\s*(\d+),([^)]*)\)", text, re.M
    ):
        place = f"offsetof(PJRT_Layouts_Extension, PJRT_{name})"
        yield f"sizeof(Extension) + {slot} * sizeof(void *) == {place}"
        yield from fields_match(name, f"{name}_Args", fields)
    for ours, theirs in STRUCTS.items():
        yield from fields_match(
            ours, theirs, re.search(rf"struct {ours} \{{(.*?)\}}", text, re.S)[1]
        )
    for ours, theirs in ENUMS.items():
        body = re.search(rf"enum class {ours} : int \{{(.*?)\}}", text, re.S)[1]
        for name, number in re.findall(r"(\w+) = (\d+)", body):
            yield f"PJRT_{theirs}_{name} == {number}"


def test_every_declaration_is_xlas():
    package = Path(importlib.util.find_spec("tensorflow").origin).parent
    header = package / "include/xla/pjrt/c/pjrt_c_api_layouts_extension.h"
    text = re.sub("//.*", "", (ROOT / "pjrt/Api.hpp").read_text())
    lines = [f"static_assert({claim});" for claim in claims(text)]
    assert len(lines) > 400
    source = [f'#include "{header}"', '#include "pjrt/Api.hpp"', "using namespace quadrel::pjrt;"]
    command = ["clang++-22", "-std=c++20", "-fsyntax-only", f"-I{ROOT}", "-x", "c++", "-"]
    command.insert(1, f"-I{package / 'include'}")
    subprocess.run(command, input="\n".join(source + lines), text=True, check=True)
