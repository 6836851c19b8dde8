import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from evoharness.core.errors import Halt, UserError
from evoharness.models.embeddings import Embedder
from tests.support.server import BAD_KEY, Fault, ScriptedServer, in_turn
from tests.support.tiny_model import save_tiny_model

TEXTS = ["a mug", "", "long " * 600, "a desk \udc80"]


def test_a_vector_is_a_unit_and_does_not_depend_on_its_batch(tiny, tmp_path):
    together = Embedder(tmp_path / "one").embed(tiny, TEXTS)
    other = Embedder(tmp_path / "two")
    with ThreadPoolExecutor(4) as threads:
        alone = list(threads.map(lambda text: other.embed(tiny, [text])[0], TEXTS))
    assert together == alone
    assert [math.hypot(*vector) for vector in together] == pytest.approx([1] * 4)
    assert len(set(map(tuple, together))) == 4


def test_another_process_reads_the_cache_without_torch(tiny, tmp_path):
    vectors = Embedder(tmp_path).embed(tiny, ["a mug"])
    code = """
import pathlib, sys
from evoharness.models.embeddings import Embedder
print(Embedder(pathlib.Path(sys.argv[1])).embed(sys.argv[2], ["a mug"]), "torch" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path, tiny], text=True)
    assert printed == f"{vectors} False\n"


def test_a_damaged_cache_or_new_weights_never_give_a_wrong_vector(tiny, tmp_path):
    model, cache = save_tiny_model(tmp_path / "model"), tmp_path / "cache"
    old = Embedder(cache).embed(model, ["a mug"])
    save_tiny_model(tmp_path / "model", seed=1)
    new = Embedder(cache).embed(model, ["a mug"])
    next(cache.iterdir()).write_text("not a database" * 100)
    assert Embedder(cache).embed(model, ["a mug"]) == new != old


def test_a_hosted_vector_is_bought_once(tmp_path, monkeypatch):
    vector = Fault(200, {"data": [{"embedding": [3.0, 4.0]}]})
    with ScriptedServer(in_turn(vector, BAD_KEY)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")
        for _ in range(2):
            assert Embedder(tmp_path).embed("openai/name", ["a"]) == [pytest.approx([0.6, 0.8])]
        with pytest.raises(Halt, match="OPENAI_API_KEY"):
            Embedder(tmp_path).embed("openai/name", ["b"])


def test_a_model_needs_its_provider(tmp_path):
    with pytest.raises(UserError, match="hf/NAME or openai/NAME"):
        Embedder(tmp_path).embed("sentence-transformers/all-MiniLM-L6-v2", ["a"])


@pytest.mark.slow
def test_a_real_model_ranks_by_meaning_and_not_by_shared_words(tmp_path):
    pytest.importorskip("transformers")
    texts = ["warm up a cup", "heat the mug in the microwave", "pick up a pencil"]
    query, *keys = Embedder(tmp_path).embed("hf/sentence-transformers/all-MiniLM-L6-v2", texts)
    near, far = (sum(a * b for a, b in zip(query, key, strict=True)) for key in keys)
    assert len(query) == 384
    assert near > far + 0.2
