from egoverse.cli.output import print_table


def test_columns_line_up_in_any_script(capsys):
    print_table(("task", "lab"), [("折衣服", "a"), ("cafe\u0301", "b"), ("x\x1b[2J", "c")])
    lines = ["task    lab", "折衣服  a", "cafe\u0301    b", "x [2J   c"]
    assert capsys.readouterr().out.splitlines() == lines
