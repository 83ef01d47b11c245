from pathlib import Path

import pytest

from dicom_io.errors import HilumError
from node import setting_up
from node.config import load_config

EXAMPLE = (Path(__file__).parents[1] / "config.toml").read_text()


def load(folder, text, encoding="utf-8"):
    (folder / "config.toml").write_bytes(text.encode(encoding))
    return load_config(folder / "config.toml")


def test_the_example_loads_and_its_paths_start_beside_it(tmp_path):
    config = load(tmp_path, EXAMPLE)
    assert (config.node.host, config.node.data_dir) == ("127.0.0.1", tmp_path / "data")


def test_hilum_init_starts_from_the_example():
    assert setting_up.EXAMPLE.read_text() == EXAMPLE


def test_a_file_from_notepad_gives_the_same_configuration(tmp_path):
    assert load(tmp_path, EXAMPLE.replace("\n", "\r\n"), "utf-8-sig") == load(tmp_path, EXAMPLE)


def test_utf_16_is_named_as_the_cause(tmp_path):
    with pytest.raises(HilumError, match="saved as UTF-8"):
        load(tmp_path, EXAMPLE, "utf-16")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("11112", '"11112"', "node.port should be a valid integer, not '11112'"),
        ("4242", "70000", "peers.pacs.port should be less than or equal to 65535, not 70000"),
        ("port = 4242", "", "peers.pacs.port should be set"),
        ("quiet_seconds = 10", "quiet_seconds = 0", "node.quiet_seconds should be greater than 0"),
        (
            "quiet_seconds",
            "quiet_second",
            "node.quiet_second is not a known key (did you mean quiet_seconds?)",
        ),
        ('"HILUM"', '"SEVENTEEN_LETTERS"', "node.ae_title should be 1 to 16 ASCII characters"),
        ('ae_title = "PACS"', "", "peers.pacs.ae_title should be set"),
        ('"127.0.0.1"\n', '"http://pacs"\n', "peers.pacs.host should be a host name"),
        ('"auto"', '"gpu"', "node.device should be 'auto', 'cpu' or 'cuda', not 'gpu'"),
        ('"data"', "5", "node.data_dir should be a path in quotes, not 5"),
        ('"liver"', '"kidney"', "routes[1].pipeline should be 'liver'"),
        ('["pacs"]', '["pax"]', "routes[1].deliver_to should name one of the peers (pacs)"),
        ('["pacs"]', '"pacs"', "routes[1].deliver_to should be a valid list"),
        ("[node]", "[nodes]", "nodes is not a known key (did you mean node?)"),
        ("# model =", "when.min_slice = 1 #", "(did you mean min_slices?)"),
        (
            "# model =",
            'when.attributes.bodypart = "A" #',
            "should be a DICOM keyword (did you mean",
        ),
        ('"willis"', '"liver"', "routes[2].name should be set"),
        ("[node]", "[node", "not valid TOML: Expected ']'"),
    ],
)
def test_an_error_names_the_key_and_what_it_should_be(old, new, message, tmp_path):
    with pytest.raises(HilumError) as raised:
        load(tmp_path, EXAMPLE.replace(old, new))
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)
