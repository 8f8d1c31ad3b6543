import json

from egoverse.db import EgoDB, access


def test_a_mistyped_command_names_the_nearest(cli):
    assert "'status'" in cli("stauts", status=2).stderr
    assert "'sheet'" in cli("study", "sheets", status=2).stderr


def test_columns_may_have_spaces_between_them(cli):
    assert json.loads(cli("ls", "--columns", "task, lab", "--json").stdout) == []


def test_a_token_that_leaked_is_revoked_by_its_own_text(cli):
    cli("user", "add", "ada", "--lab", "rl2")
    leaked, kept = (cli("token", "create", "ada").stdout.strip() for _ in range(2))
    assert leaked[:20] not in cli("token", "revoke", leaked[:-1], status=1).stderr
    assert "ada" in cli("token", "revoke", leaked).stderr
    assert not access.identify(EgoDB(), leaked) and access.identify(EgoDB(), kept)
