"""A session shows its inputs and outputs, and no name in a model can pass for markup."""

from xml.etree import ElementTree

import pytest

import wgonnx
from support import parse
from wgonnx import demo


def table_of(session):
    table = ElementTree.fromstring(session._repr_html_())
    rows = [["".join(cell.itertext()) for cell in row] for row in table.iterfind("tbody/tr")]
    return table, rows


def test_the_digits_model():
    session = wgonnx.Session(demo.MODEL)
    assert repr(session) == (
        "<Session (image: float32 [batch, 1, 28, 28]) -> (probabilities: float32 [batch, 10]) "
        f"on {session.adapter}>"
    )
    table, rows = table_of(session)
    assert rows == [
        ["input", "image", "float32", "[batch, 1, 28, 28]"],
        ["output", "probabilities", "float32", "[batch, 10]"],
    ]
    assert table.findtext("caption").endswith(f"12 nodes, on {session.adapter}")


def test_other_types_and_long_lists():
    inputs = "string[?] a, seq(float[2]) b, float c, int64[3] d, bool e, bool f"
    session = wgonnx.Session(parse(f"g ({inputs}) => (y) {{ y = Neg(c) }}"))
    assert repr(session).startswith(
        "<Session (a: tensor(string) [?], b: seq(tensor(float)) [2], c: float32 [], "
        "d: int64 [3], 2 more) -> (y: any type any shape)"
    )
    assert len(table_of(session)[1]) == 7


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("<script>alert('&')</script>", "<script>alert('&')</script>"),
        ('"><img src=x>', '"><img src=x>'),
        ("$\\alpha$", "$\\alpha$"),
        ("a\x1b[2J\nb", "a\\x1b[2J\\nb"),
    ],
)
def test_names_are_escaped(name, shown):
    model = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    graph = model.graph
    graph.name = graph.input[0].name = graph.node[0].input[0] = name
    graph.output[0].type.tensor_type.shape.dim[0].dim_param = name
    session = wgonnx.Session(model)
    table, rows = table_of(session)
    assert rows == [["input", shown, "float32", "[n]"], ["output", "y", "float32", f"[{shown}]"]]
    assert "".join(table.find("caption").itertext()).startswith(f"{shown}: 1 node,")
    tags = {element.tag for element in table.iter()}
    assert tags <= {"table", "caption", "thead", "tbody", "tr", "th", "td", "span"}
    assert all(piece.count("$") < 2 for piece in table.itertext())
    assert repr(session).isprintable()


def test_a_closed_session():
    session = wgonnx.Session(demo.MODEL)
    session.close()
    assert (repr(session), session._repr_html_()) == ("<Session, closed>", None)
