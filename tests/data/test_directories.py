import pytest

from jobs.errors import UserError

REVIEWS = {
    "README": "about",
    "imdb.vocab": "words",
    "train/pos/1.txt": "fine\r\nfilm\r\n",
    "train/neg/2.txt": "dull\x85",
    "train/neg/.DS_Store": "junk",
    "train/unsup/3.txt": "unrated",
    "train/urls_pos.txt": "http://example.org",
    "train/labeledBow.feat": "1 0:2",
    "test/pos/4.txt": "good",
}


@pytest.fixture
def write_tree(tmp_path):
    def write_tree(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write_tree


def test_directories_are_labels_and_their_parents_are_splits(write_tree, import_parts):
    train, test = import_parts(write_tree(REVIEWS))
    assert (train.split, train.rows) == (
        "train",
        [("dull\x85", ("neg",)), ("fine\nfilm", ("pos",))],
    )
    assert (test.split, test.rows) == ("test", [("good", ("pos",))])
    assert test.table["file"].to_pylist() == ["test/pos/4.txt"]
    assert "train/unsup/" in train.notes


def test_an_unpacked_archive_with_capitals_in_its_splits_gives_the_same_rows(
    write_tree, import_parts
):
    root = write_tree({f"reviews/{name.capitalize()}": text for name, text in REVIEWS.items()})
    assert [(part.split, len(part.rows)) for part in import_parts(root)] == [
        ("train", 2),
        ("test", 1),
    ]


def test_one_split_is_selected_by_path_or_name(write_tree, import_part):
    root = write_tree(REVIEWS)
    assert import_part(root / "train").labels == [("neg",), ("pos",)]
    assert import_part(root, split="test").texts == ["good"]
    with pytest.raises(UserError, match="No split directory 'dev'"):
        import_part(root, split="dev")


def test_a_directory_without_labels_gives_unlabelled_rows(write_tree, import_part):
    assert import_part(write_tree(REVIEWS) / "train/unsup").rows == [("unrated", None)]


def test_a_label_may_be_named_test_or_have_a_comma(write_tree, import_part):
    imported = import_part(write_tree({"test/1": "a", "x,y/2": "b", "x/3": "c", "y/4": "d"}))
    assert imported.labels == [("test",), ("x",), ("x,y",), ("y",)]


def test_each_file_has_its_own_encoding_and_a_bad_one_is_named(write_tree, import_part):
    root = write_tree({"a/1.txt": "blåbær på brød".encode("cp1252"), "b/2.txt": "blåbær"})
    assert import_part(root).texts == ["blåbær på brød", "blåbær"]
    with pytest.raises(UserError, match=r"b/3\.txt.*not utf-8"):
        import_part(write_tree({"b/3.txt": b"\x89PNG\r\n\x1a\n" + bytes(range(256))}))


def test_a_directory_of_tables_is_refused(write_tree, import_part):
    with pytest.raises(UserError, match="no text files"):
        import_part(write_tree({"train.csv": "text\na\n"}))
