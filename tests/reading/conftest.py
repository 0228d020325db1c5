import pytest

from reco_core.errors import UserError
from reco_core.reading import read_dataset
from reco_core.settings import ReadOptions


def listed(orders):
    """Sorted (user, store, time, items), in plain text."""
    time = orders.time if orders.clock == "position" else orders.time.astype("datetime64[s]")
    return sorted(
        (
            orders.users.ids[orders.user[n]],
            orders.stores.ids[orders.store[n]] if orders.stores else "",
            str(time[n]).replace("T", " "),
            sorted(orders.items.ids[orders.item[orders.starts[n] : orders.starts[n + 1]]]),
        )
        for n in range(len(orders))
    )


class Desk:
    """Writes files as a user would have them, and reads them back."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, content, name="orders.csv"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def dataset(self, source, catalogue="store", inherited=None, **options):
        """Bytes, and text with a line end, are a file's content. All else is a source."""
        if isinstance(source, bytes) or (isinstance(source, str) and {"\n", "\r"} & set(source)):
            source = self.write(source)
        return read_dataset(source, catalogue, ReadOptions(**options), inherited=inherited)

    def orders(self, *arguments, **options):
        return listed(self.dataset(*arguments, **options).orders)

    def refusal(self, *arguments, **options):
        with pytest.raises(UserError) as error:
            self.dataset(*arguments, **options)
        assert "\n" not in str(error.value)
        return str(error.value)


@pytest.fixture(scope="module")
def module_desk(tmp_path_factory):
    return Desk(tmp_path_factory.mktemp("desk"))


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
