"""The statements that lock, read and change the rows of a user's table."""

from dataclasses import replace
from datetime import timedelta
from functools import cached_property

import msgspec

from lapse_runtime.postgres.pool import Session, local_settings
from lapse_runtime.store import large_payloads, undo_copies
from lapse_runtime.store.row_memory import STREAK_SAMPLE, STREAK_WINDOW
from lapse_runtime.store.scan_sql import NOW, DeadlineSql
from lapse_schemas import sql_text
from lapse_schemas.sql_text import quote_name, quote_text

SMALL_TABLE_BYTES = 512 * 1024


class ExpirySql(DeadlineSql):
    """Also claims and changes a user's rows, given their keys as $1."""

    @cached_property
    def planning(self) -> str:
        """Keep no plan that was made while the table was small, as a partitioned one always looks.

        On a few pages any index is as good as the key's, and the table may fill within seconds.
        """
        return f"""
            SELECT set_config('plan_cache_mode', 'force_custom_plan', true)
            WHERE pg_relation_size({quote_text(self.shape.table)}) < {SMALL_TABLE_BYTES};"""

    @cached_property
    def change_settings(self) -> str:
        """For `change`. A copy for `undo` is text, which must read the same in any session."""
        exact = local_settings(datestyle="ISO", extra_float_digits=1) if self.expiry.undo else ""
        return self.settings + exact

    @cached_property
    def can_change_directly(self) -> bool:
        """Whether one statement is enough. After a wait for a lock, a subquery would be stale."""
        expiry = self.expiry
        if expiry.action or sql_text.may_read_tables(expiry.where or ""):
            return False
        return bool(expiry.delete or expiry.where)  # otherwise each row is a renewal

    @property
    def remembers_firings(self) -> bool:
        """Whether a row that comes back could repeat an action. A reminder has its mark."""
        return bool(self.expiry.action) and not self.expiry.is_reminder

    @property
    def counts_streaks(self) -> bool:
        """Whether a row could be made due again for ever. A plain purge keeps no keys."""
        return bool(self.expiry.set) or self.remembers_firings

    @cached_property
    def has_deadline_in_key(self) -> bool:
        shape = self.shape
        read = sql_text.words(shape.deadline) if shape.expression else {shape.deadline.lower()}
        return any(column.name.lower() in read for column in shape.key)

    @cached_property
    def unchecked(self) -> ExpirySql:
        """The same rows without `where` and `columns`, either of which may fail on one of them."""
        expiry = self.expiry.model_copy(update={"where": None})
        return replace(self, expiry=expiry, shape=msgspec.structs.replace(self.shape, columns=()))

    async def probe(self, session: Session) -> None:
        """Run a claim's statements on no rows. It changes nothing."""
        await session.connection.fetch(self.lock, [])
        await session.connection.fetch(self.read, [], [])
        await session.connection.prepare(self.change, name="")

    @cached_property
    def change_directly(self) -> str:
        """Change the due rows and record them under worker $2, without locking them first.

        This stands only if every row has left `where` with its due time still in [$3, $4], as
        hinted, and none of a sample was already due when it last fired. The last column says so.
        The keys come back if there are fewer than $5.
        """
        return self._change_and_record(self._has_given_key, self._guard, self._given_keys)

    @cached_property
    def change_range_directly(self) -> str:
        """The same for the integer keys from $1[1] to $1[2], as far as they lie in the scan's
        order between the key $1[3], due at $3, and the key $1[4], due at $4.

        One index descent, not one a row, is quicker for rows that fall due in about the order in
        which they were inserted.
        """
        key, given = self._key_columns[0], "($1::bigint[])"
        in_range = f"{key} BETWEEN {given}[1] AND {given}[2]"
        place = f"({self._due_at}, {key})"
        is_hinted = f"{place} >= ($3, {given}[3]) AND {place} <= ($4, {given}[4])"
        guard = f"CASE WHEN {is_hinted} THEN {self._may_fire} END"
        return self._change_and_record(in_range, self._computing_once(guard))

    def _change_and_record(self, keys: str, guard: str, joined: str = "") -> str:
        name = quote_text(self.name)
        has_left = f"{self._where} IS NOT TRUE" if self.expiry.set else "true"
        sample = STREAK_SAMPLE if self.counts_streaks else 0
        change = f"{self._change_with(joined)} WHERE {keys} AND {guard}"
        if self.expiry.undo and self.expiry.set:
            # If another transaction changes a row first, its xmin differs and it is left out.
            table = self.shape.table
            change = f"""{self._change} FROM (
                    SELECT {self._address}, {table}.xmin, {self._copy}
                    FROM {table}{joined and f", {joined}"} WHERE {keys} OFFSET 0
                ) lapse_given (lapse_relation, lapse_tid, lapse_xmin, lapse_key, lapse_before)
                WHERE ({self._address}) = (lapse_relation, lapse_tid) AND {table}.xmin = lapse_xmin
                  AND {guard}"""
        return f"""
            WITH changed AS (
                {change}
                RETURNING {self._key} AS key, {self._due_at} AS due_at, {has_left} AS has_left
                          {self._returned_copies}
            ){self._keep_copies("changed")}, batch AS (
                SELECT array_agg(key) AS keys, array_agg(due_at) AS due_ats, count(*) AS size,
                       min(due_at) AS earliest, max(due_at) AS latest,
                       bool_and(has_left) AND min(due_at) >= $3 AND max(due_at) <= $4 AS stands
                FROM changed
            ), recorded AS (
                INSERT INTO "{self.namespace}".run (started_at, earliest_due_at, size, origin,
                                                    source, outcome, worker, keys, due_ats)
                SELECT {NOW}, earliest, size, 'expiry', {name}, 'done', $2,
                       keys::text[], CASE WHEN earliest < latest THEN due_ats END
                FROM batch WHERE size > 0
            ), sampled AS (
                INSERT INTO "{self.namespace}".streak (expiry, key, due_at)
                SELECT {name}, key::text, due_at
                FROM (SELECT key, due_at FROM changed ORDER BY {self._hash}(key) LIMIT {sample}) few
                ON CONFLICT (key, expiry) DO UPDATE
                SET (due_at, started_at, ended_at, step, firings)
                  = (excluded.due_at, DEFAULT, DEFAULT, DEFAULT, DEFAULT)
                WHERE streak.ended_at < greatest(excluded.due_at, {self._streaks_since})
                RETURNING true
            )
            SELECT size, CASE WHEN size < $5 THEN keys END,
                   stands IS NOT FALSE AND (SELECT count(*) FROM sampled) = least(size, {sample})
            FROM batch"""

    @cached_property
    def lock(self) -> str:
        """Lock the due rows whose keys are in $1, and return their addresses as two arrays."""
        # FOR UPDATE would also block inserts of the row's children.
        strength = "UPDATE" if self.expiry.delete else "NO KEY UPDATE"
        return f"""
            SELECT array_agg(relation), array_agg(tid) FROM (
                SELECT {self._address} {self._given_rows} AND {self._guard}
                FOR {strength} SKIP LOCKED
            ) locked (relation, tid)"""

    @cached_property
    def read(self) -> str:
        """Check the rows at addresses $1, $2 on a new snapshot.

        Each comes back as its address, key, firing id, due time, failures, payload (empty if it is
        large), how often the action has run for this deadline, and its streak as JSON.
        """
        identity = f"{quote_text(self.name)} || ' ' || {self._due_micros} || ' ' || {self._key}"
        payload = "'{}'"
        if self.shape.columns:
            is_small = large_payloads.is_small(list(map(self._qualified, self.shape.columns)))
            payload = f"CASE WHEN {is_small} THEN {self._payload} ELSE '' END"
        fired = f"""(SELECT lapse_fired.times {self._memory("fired")}
                     AND lapse_fired.deadline = {self._deadline})"""
        streak = f"""(SELECT to_json(lapse_streak.*) {self._memory("streak")}
                      AND lapse_streak.ended_at > {self._streaks_since})"""
        return f"""
            SELECT {self._address}, {self._key},
                   encode(substr(sha256(convert_to({identity}, 'UTF8')), 1, 16), 'hex')::uuid::text,
                   {self._due_at},
                   CASE WHEN {self._has_marks}
                        THEN coalesce((SELECT lapse_mark.failures {self._mark}), 0) ELSE 0 END,
                   {payload}, {fired if self.remembers_firings else "NULL"},
                   {streak if self.counts_streaks else "NULL"}
            FROM {self.shape.table}
            WHERE ({self._address}) IN (SELECT * FROM unnest($1::oid[], $2::tid[]))
              AND {self._guard}
            ORDER BY 5"""

    @cached_property
    def read_large(self) -> str:
        """The payloads of the first rows at addresses $1, $2, as many as fit a batch."""
        address = "($1::oid[])[lapse_place], ($2::tid[])[lapse_place]"
        one = (
            f"SELECT {self._payload} FROM {self.shape.table} WHERE ({self._address}) = ({address})"
        )
        return large_payloads.read_in_turn(one)

    @cached_property
    def change(self) -> str:
        """Change the rows at addresses $1, $2 that are still due, at the times $3.

        Returns how many changed, how many should have, and whether any would fire again for ever:
        it still matches `where`, and its deadline has not moved on or is now(). Last, it ends the
        expiry's zone, which is not the action's.
        """
        table, given = self.shape.table, "unnest($1::oid[], $2::tid[], $3::timestamptz[])"
        given += " AS lapse_given (lapse_relation, lapse_tid, lapse_due_at)"
        rows = f"({self._address}) = (lapse_relation, lapse_tid) AND {self._guard}"
        due = f"SELECT count(*) FROM {table}, {given} WHERE {rows}"
        end_zone = "set_config('timezone', NULL, true)" if self.settings else "NULL"
        if self.expiry.is_reminder:
            return f"SELECT due, due, false, {end_zone} FROM ({due}) counted (due)"
        is_stuck = f"{self._due_at} <= lapse_due_at"
        if self.expiry.offset <= timedelta(0):
            is_stuck += f" OR {self._deadline} = now()"
        is_stuck = f"{self._column} IS NOT NULL AND {self._where} AND ({is_stuck})"
        if self.expiry.undo and self.expiry.set:
            given = f"""(
                SELECT lapse_given.*, {self._copy} FROM {given}, {table}
                WHERE ({self._address}) = (lapse_relation, lapse_tid) OFFSET 0
            ) lapse_given (lapse_relation, lapse_tid, lapse_due_at, lapse_key, lapse_before)"""
        return f"""
            WITH lapse_changed (is_stuck) AS (
                {self._change_with(given)} WHERE {rows}
                RETURNING {is_stuck if self.expiry.set else "false"} {self._returned_copies}
            ){self._keep_copies("lapse_changed")}
            SELECT count(*), CASE WHEN count(*) = cardinality($2) THEN count(*) ELSE ({due}) END,
                   bool_or(is_stuck), {end_zone}
            FROM lapse_changed"""

    @cached_property
    def inspect(self) -> str:
        """One row's key, due time (NULL if none), whether it matches `where`, and its mark."""
        return f"""
            SELECT {self._key}::text, CASE WHEN {self._column} IS NOT NULL THEN {self._due_at} END,
                   {self._matches}, (SELECT to_json(lapse_mark.*) {self._mark})
            {self._given_rows}"""

    @property
    def summary(self) -> str:
        """What happens to a due row, for a person to read."""
        written = self.shape.deadline
        deadline = f"({written})" if self.shape.expression else quote_name(written)
        due = f"{deadline} <= {self._as_stored('now()')}"
        verb = f"SELECT FROM {self.shape.table}" if self.expiry.is_reminder else self._change
        where = f"({sql_text.one_line(self.expiry.where)}) AND " if self.expiry.where else ""
        return f"{sql_text.one_line(verb)}\nWHERE {where}{due}"

    def ordered_by_index(self, *, with_key: bool) -> str:
        """A query whose plan shows whether an index can serve the scan."""
        return f"""
            SELECT FROM {self.shape.table} WHERE {self._index_up_to(NOW)} AND {self._where}
            ORDER BY {self._order if with_key else self._column} LIMIT 1"""

    @property
    def _change(self) -> str:
        if self.expiry.delete:
            return f"DELETE FROM {self.shape.table}"
        return f"UPDATE {self.shape.table} SET {self.expiry.set}\n"

    def _change_with(self, joined: str) -> str:
        keyword = "USING" if self.expiry.delete else "FROM"
        return f"{self._change} {keyword} {joined}" if joined else self._change

    @property
    def _copy(self) -> str:
        """The row's key, and all of it as text."""
        return f"{self._key}::text AS lapse_key, {self.shape.table}.*::text AS lapse_before"

    @property
    def _returned_copies(self) -> str:
        """More columns for RETURNING. An update must have read the old row beforehand."""
        if not self.expiry.undo:
            return ""
        if self.expiry.delete:
            return f", {self._copy}"
        return f", lapse_key, lapse_before, {self.shape.table}.*::text AS lapse_after"

    def _keep_copies(self, changed: str) -> str:
        """One more part for the WITH clause that has `changed`."""
        if not self.expiry.undo:
            return ""
        return f", lapse_kept AS ({undo_copies.insertion(self, changed)})"

    @property
    def _address(self) -> str:
        """Where a row version is stored. Unlike a key, it can never stand for two rows."""
        return f"{self.shape.table}.tableoid, {self.shape.table}.ctid"

    @property
    def _payload(self) -> str:
        columns = ", ".join(map(self._qualified, self.shape.columns))
        return f"(SELECT to_json(payload.*) FROM (SELECT {columns}) payload)::text"

    @property
    def _hash(self) -> str:
        return "hashint8" if self.key_type == "bigint" else "hashtext"

    @property
    def _streaks_since(self) -> str:
        return f"{NOW} - interval '{STREAK_WINDOW.total_seconds()} seconds'"

    def _memory(self, table: str) -> str:
        """FROM and WHERE for the row's entry in one of the tables of `row_memory`."""
        return f"""FROM "{self.namespace}".{table} lapse_{table}
            WHERE lapse_{table}.expiry = {quote_text(self.name)}
              AND lapse_{table}.key = {self._key}::text COLLATE "C\""""

    @property
    def _guard(self) -> str:
        return self._computing_once(self._may_fire)

    @property
    def _may_fire(self) -> str:
        # CASE hides it from the planner, which might walk the deadline index instead.
        return f"CASE WHEN {' AND '.join(self._is_claimable)} THEN true END"

    @property
    def _is_pending(self) -> str:
        # OFFSET 0 keeps it a lookup for each row, rather than a hash of all marks.
        hidden = f"EXISTS (SELECT {self._mark} AND lapse_mark.hidden_until > {NOW} OFFSET 0)"
        return f"{self._where} AND NOT ({self._has_marks} AND {hidden}){self._keeps_its_type}"

    @property
    def _keeps_its_type(self) -> str:
        """Costs nothing, but fails to parse once the column has a type that reads differently."""
        if self.shape.deadline_type == "bigint" or self.shape.expression:
            return ""
        same = f"ARRAY[coalesce({self._column}, NULL)] = NULL::{self.shape.deadline_type}[]"
        return f" AND (true OR {same})"

    @property
    def _has_marks(self) -> str:
        marks = f'"{self.namespace}".mark lapse_mark'
        return f"EXISTS (SELECT FROM {marks} WHERE lapse_mark.expiry = {quote_text(self.name)})"

    @property
    def _mark(self) -> str:
        return f"{self._memory('mark')} AND lapse_mark.deadline = {self._deadline}"
