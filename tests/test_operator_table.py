"""docs/operators.md says what the code does."""

import operator_table
from wgonnx.ops.refusals import REFUSED


def test_the_page_is_current():
    written = operator_table.PAGE.read_text(encoding="utf-8")
    assert written == operator_table.page(), "run `python tools/operator_table.py`"


def test_no_operator_of_the_standard_is_missing_without_a_reason():
    refused = {
        key
        for key, opsets in operator_table.versions().items()
        if operator_table.cells(*key, opsets)[1] == "refused"
    }
    assert refused == set(REFUSED)
