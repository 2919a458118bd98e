"""Programs that are built against an installation: under Poplar's names, and our own examples."""

import json
import os
import re
import shutil
import subprocess

import pytest
from small_models import BUILD, ROOT

CODELET = """#include <poplar/Vertex.hpp>
#include <print.h>
class Total : public poplar::Vertex {
public:
  poplar::Input<poplar::Vector<float>> in;
  poplar::Output<float> out;
  bool compute() {
    *out = 0;
    for (const auto &value : in) *out += SCALE * value;
    printf("total of %u\\n", in.size());
    return true;
  }
};
"""
PROGRAM = """#include <poplar/DeviceManager.hpp>
#include <poplar/Engine.hpp>
#include <poplin/MatMul.hpp>
#include <popops/ElementWise.hpp>
#include <popops/codelets.hpp>
#include <poputil/TileMapping.hpp>
using namespace poplar;
using namespace poplar::program;
namespace pe = popops::expr;
int main(int argc, char **argv) {
  Device device = DeviceManager::createDeviceManager().getDevices(TargetType::IPU, 1)[0];
  Graph graph(device.getTarget());
  popops::addCodelets(graph);
  graph.addCodelets(std::strcmp(argv[1], "popc") == 0 ? "total.gp" : "total.cpp", "-DSCALE=1");
  if (argc > 2)
    graph.setTileMapping(graph.addVariable(CHAR, {std::stoul(argv[2])}, "ballast"), 3);
  Tensor a = graph.addConstant<float>(FLOAT, {2, 2}, {1, 2, 3, 4});
  Tensor out = graph.addVariable(FLOAT, {1}, "out");
  poputil::mapTensorLinearly(graph, a);
  poputil::mapTensorLinearly(graph, out);
  Sequence prog;
  Tensor b = popops::map(graph, pe::_1 - 1, {poplin::matMul(graph, a, a, prog)}, prog);
  ComputeSet cs = graph.addComputeSet("total");
  graph.setTileMapping(graph.addVertex(cs, "Total", {{"in", b.flatten()}, {"out", out[0]}}), 1);
  try {
    out[1];
  } catch (const poplar::index_error &) {
    std::printf("%u tiles\\n", graph.getTarget().getNumTiles());
  }
  Engine engine(graph, Sequence({prog, Execute(cs), PrintTensor("out", out)}));
  engine.loadAndRun(device);
}
"""


class Shell:
    """A shell in a scratch folder, after `quadrel config --poplar-env` of a real installation."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix = folder / "it's installed"
        subprocess.check_output(["cmake", "--install", BUILD, "--prefix", self.prefix])

    def __call__(self, line, status=0):
        result = subprocess.run(
            f'eval "$("$QUADREL" config --poplar-env)" && {line}',
            shell=True,
            cwd=self.folder,
            env={**os.environ, "QUADREL": self.prefix / "bin/quadrel", "CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stderr
        return result


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    made = Shell(tmp_path_factory.mktemp("poplar"))
    (made.folder / "total.cpp").write_text(CODELET)
    (made.folder / "main.cpp").write_text(PROGRAM)
    (made.folder / "examples").symlink_to(ROOT / "examples")
    made("g++ --std=c++11 main.cpp -lpoplar -lpopops -lpoplin -lpoputil -o main")
    yield made
    shutil.rmtree(made.prefix)


def test_a_program_builds_with_the_usual_line(shell):
    result = shell("./main source")
    assert result.stdout == "1472 tiles\ntotal of 4\n"
    assert result.stderr == "out: [50.000000]\n"


def test_popc_precompiles_for_a_machine_with_no_clang(shell):
    shell("popc -O3 --target=ipu2 -DSCALE=2 total.cpp -o total.gp")
    assert shell("QUADREL_CLANG=/absent ./main popc").stderr == "out: [100.00000]\n"
    assert "total.cpp:9:" in shell("popc total.cpp", status=2).stderr
    assert "is a source" in shell("popc -DSCALE=2 total.cpp -o ./total.cpp", status=2).stderr
    assert "IPU assembly" in shell("popc kernel.S", status=4).stderr
    assert re.fullmatch(r"\d+\.\d+\.\d+", shell("popc --version").stdout.split()[2])


def test_tracepoints_go_to_a_file_that_is_asked_for(shell):
    (shell.folder / "traced.cpp").write_text(
        '#include <pvti/pvti.hpp>\npvti::TraceChannel channel = {"host"};\n'
        'int main() { pvti::Tracepoint span(&channel, "a \\"span\\""); }\n'
    )
    shell("g++ --std=c++11 traced.cpp -lpvti -o traced && QUADREL_HOST_TRACE=t.json ./traced")
    events = json.loads((shell.folder / "t.json").read_text().rstrip(",\n") + "]")
    assert [(each["ph"], each["name"]) for each in events] == [("B", 'a "span"'), ("E", 'a "span"')]


def test_cmake_finds_poplar(shell):
    (shell.folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(P CXX)\nfind_package(poplar REQUIRED)\n"
        "add_executable(main main.cpp)\ntarget_link_libraries(main poplar popops poplin poputil)\n"
    )
    shell("CXX=clang++-22 cmake -G Ninja -B out . && cmake --build out")
    assert shell("env -u LD_LIBRARY_PATH out/main source").stderr == "out: [50.000000]\n"


@pytest.mark.parametrize("compiler", ["g++", "clang++-22"])
@pytest.mark.parametrize("standard", [11, 14, 17, 20])
def test_headers_compile_without_warnings(compiler, standard):
    folder = BUILD / "poplar/include"
    headers = folder.glob("*/**/*.hpp")
    source = "".join(f"#include <{path.relative_to(folder)}>\n" for path in headers)
    flags = [f"-std=c++{standard}", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    paths = ["-I", folder, "-I", ROOT / "include"]
    subprocess.run(
        [compiler, *flags, *paths, "-xc++", "-"], input=source + PROGRAM, text=True, check=True
    )


def test_the_environment_steers_an_unchanged_program(shell):
    assert shell("QUADREL_TARGET=gc2 QUADREL_REPORT=r.json ./main source").stdout[:4] == "1216"
    report = json.loads((shell.folder / "r.json").read_text())
    assert report["target"]["name"] == "gc2"
    checked = json.loads(shell("quadrel check --target gc2 --json - -- ./main source").stdout)
    assert checked["cycles"] == report["cycles"]
    assert "total" in [op["name"] for op in checked["ops"]]

    result = shell("QUADREL_DEVICE=check ./main source")
    assert "Fits gc200" in result.stdout and result.stderr == ""
    assert "DeviceError" in shell("QUADREL_DEVICE=cuda ./main source || exit 9", status=9).stderr


def test_check_gives_a_program_the_usual_statuses(shell):
    result = shell("quadrel check --report page.html -- ./main source 700000", status=3)
    assert "Does not fit" in result.stdout
    assert "tile 3" in result.stderr and "'ballast'" in result.stderr
    assert "ballast" in (shell.folder / "page.html").read_text()
    shell("quadrel check --require 'cycles.total<10' -- ./main source", status=1)
    assert "before it made an Engine" in shell("quadrel check -- true", status=2).stderr
    assert "cannot run './absent'" in shell("quadrel check -- ./absent", status=2).stderr
    assert "for models" in shell("quadrel check --dim n=1 -- ./main source", status=2).stderr


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("PrefixSum", "The 64000 sums are right"),
        ("Heat", "equals the host's"),
        ("Perceptron", r"After 500 steps: 9\d.\d+% right"),
    ],
)
def test_examples(shell, name, ending):
    result = shell(f"clang++-22 examples/cpp/{name}.cpp -lquadrel -o example && ./example")
    assert re.search(ending + "$", result.stdout)


def test_a_hundred_thousand_vertices_are_right_and_take_little_memory(shell):
    shell(f"clang++-22 '{ROOT}/bench/Vertices.cpp' -lquadrel -o vertices")
    figures = dict(line.split() for line in shell("./vertices 100000").stdout.splitlines())
    assert float(figures["peak_mb"]) < 1000
