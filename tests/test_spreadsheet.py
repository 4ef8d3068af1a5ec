import csv

import pandas as pd

from npusim.views.spreadsheet import write_csv


def test_text_cannot_become_a_formula_and_numbers_stay_numbers(tmp_path):
    names = ["=1+1", " @SUM(A1)", "-2+3", "-1.5e3", "矩阵乘", "a\r=1"]
    table = pd.DataFrame({"=text": names, "kind": pd.Categorical(names), "value": -1.5}, pd.Index(names, name="row"))
    write_csv(table, tmp_path / "t.csv", index=True)
    with open(tmp_path / "t.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["row", "'=text", "kind", "value"]
    written = ["'=1+1", "' @SUM(A1)", "'-2+3", "-1.5e3", "矩阵乘", "a\r=1"]
    assert rows == [[name, name, name, "-1.5"] for name in written]
    assert list(table["=text"]) == names
