"""The state machine with purges, and with vacuums while a record is damaged."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

import awkzarr
from tests.model.batches import THEMES
from tests.model.editing import TAGS, EditedDatasets
from tests.model.machine import chances, has_rows
from tests.support.stores import files

KEEPS = st.sampled_from([None, None, 2, 3])


def _flipped(data, chance):
    changed = bytearray(data)
    changed[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    return bytes(changed)


DAMAGES = {
    "cut": lambda path, data, chance: path.write_bytes(data[: chance.randrange(len(data))]),
    "flipped": lambda path, data, chance: path.write_bytes(_flipped(data, chance)),
    "removed": lambda path, data, chance: path.unlink(),
}
RECORDS = {"root": "zarr.json", "commit": "commits/*/zarr.json", "part": "parts/*/zarr.json"}


class FreedDatasets(EditedDatasets):
    # The other machines try these, which would only take steps from the rules below.
    read_some = read_inside_unions = read_batches = append_with_a_writer = append_parts = None
    overwrite_or_append = delete_through_an_earlier_dataset = None

    @initialize(chance=chances, theme=st.sampled_from(list(THEMES)))
    def create(self, chance, theme):
        """Hypothesis leaves each rule out of many sequences, so some begin with the main ones."""
        super().create(chance, theme)
        self.append(chance)
        self.remember()
        if self.seen and chance.random() < 0.4:
            self.vacuum_while_a_record_of_a_tag_is_damaged(chance, None, "a", chance.random() < 0.5)
            self.remember()
            self.purge(untags=False, name=None)
            self.remember()
        if chance.random() < 0.4:
            self.vacuum_while_any_record_is_damaged(chance, None)
        if chance.random() < 0.4:
            self.purge(untags=chance.random() < 0.5, name="b")

    @rule(chance=chances)
    def overwrite(self, chance):
        self.overwrite_with(chance)

    def _tag_the_latest(self, name):
        if self.tags.pop(name, None) is not None:
            awkzarr.untag(self.store, name)
            self.remember()
        self.tags[name] = awkzarr.open(self.store).version
        awkzarr.tag(self.store, name)
        self.remember()

    # Damage.

    @rule(chance=chances, keep=KEEPS)
    def vacuum_while_any_record_is_damaged(self, chance, keep):
        for kind in chance.sample(list(RECORDS), 2):
            if paths := sorted(self.store.glob(RECORDS[kind])):
                self._vacuum_with_damage(chance, keep, kind, chance.choice(paths))
                self.remember()

    @has_rows
    @rule(chance=chances, keep=KEEPS, name=TAGS, adds_field=st.booleans())
    def vacuum_while_a_record_of_a_tag_is_damaged(self, chance, keep, name, adds_field):
        """Single steps would seldom make a part that only a tag needs, and then hit its record."""
        if adds_field:
            self.add_field(nested=chance.random() < 0.5)
            self.remember()
        self._tag_the_latest(name)
        path = chance.choice(sorted(self.store.glob(RECORDS["part"]))[-3:])
        # A second round leaves a part that no tag needs.
        for _ in range(chance.randint(1, 2)):
            if self.seen:
                self.delete(chance, by_filter=False)
                self.remember()
            self.compact(part_bytes=10**8, bundle=None)
            self.remember()
        self._vacuum_with_damage(chance, keep, "part", path)

    def _vacuum_with_damage(self, chance, keep, kind, path):
        promised, how = self._kept_by(keep), chance.choice(list(DAMAGES))
        DAMAGES[how](path, data := path.read_bytes(), chance)
        before = files(self.store)
        try:
            report = awkzarr.vacuum(self.store, older_than=0, keep=keep)
        except awkzarr.CorruptDataError:
            assert files(self.store) == before
            self.events[f"vacuums refused for a {kind}"] += 1
        else:
            self._vacuumed(promised)
            self.events[f"vacuums despite a {kind}"] += 1
            self.events["vacuums that freed despite damage"] += bool(report.objects)
        self.events[f"records {how}"] += 1
        # A vacuum writes the root anew, so that undoing its damage puts an older root back.
        root = (self.store / "zarr.json").read_bytes() if files(self.store) != before else None
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        self.check_every_version()
        assert awkzarr.open(self.store).verify().rows == len(self.seen)
        if root is not None:
            (self.store / "zarr.json").write_bytes(root)

    # Purges.

    @rule(untags=st.booleans(), name=st.none() | TAGS)
    def purge(self, untags, name):
        for tag in sorted(self.tags) if untags else ():
            awkzarr.untag(self.store, tag)
            del self.tags[tag]
            self.remember()
        if name is not None:
            self._tag_the_latest(name)
        before = files(self.store)
        try:
            awkzarr.purge(self.store, older_than=0)
        except awkzarr.AwkzarrError as error:
            # A tag of the latest version is never in the way.
            if not any(f'"{tag}"' in str(error) for tag in self.tags.keys() - {name}):
                raise
            assert files(self.store) == before
            self.events["purges refused for a tag"] += 1
            return
        self.removed_history()
        self.rows_changed = self.parts_replaced = self.may_be_stale = True
        latest = awkzarr.open(self.store)
        assert set(self._readable()) == {latest.version, *self.tags.values()}
        assert latest.verify().uncommitted == ()
        self.events["purges"] += 1
        self.events["tags that outlived a purge"] += len(self.tags)
