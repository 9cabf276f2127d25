import re

from app.api.application import Application
from tests.harness.api import DOCUMENT


def test_the_committed_document_is_current():
    assert Application(None).openapi() == DOCUMENT, "run scripts/openapi"


def test_operation_ids_are_readable_and_unique():
    ids = [operation["operationId"] for path in DOCUMENT["paths"].values() for operation in path.values()]
    assert len(ids) == len(set(ids))
    assert [each for each in ids if not re.fullmatch(r"[a-z]+([A-Z][a-z0-9]+){1,4}", each)] == []
    assert {"submitJob", "createNode", "createNodeAlpha"} <= set(ids)
