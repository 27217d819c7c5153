"""Groups of students, such as a class."""

from collections.abc import Iterable

from goodfast.serve.store.database import Transaction


def put(transaction: Transaction, group_id: str, user_ids: Iterable[str]) -> None:
    """Make these students the group's only members."""
    group = {"group_id": group_id}
    # Writing the group's row, even as it was, makes two who name its members at once take turns.
    transaction.run(
        "INSERT INTO goodfast_groups (group_id) VALUES (:group_id) "
        "ON CONFLICT (group_id) DO UPDATE SET group_id = excluded.group_id",
        group,
    )
    transaction.run("DELETE FROM goodfast_members WHERE group_id = :group_id", group)
    insert = "INSERT INTO goodfast_members (group_id, user_id) SELECT :group_id, key FROM {pairs}"
    transaction.for_each(dict.fromkeys(user_ids, 0), insert, **group)


def members(transaction: Transaction, group_id: str) -> list[str] | None:
    """The sorted ids of the group's students, or None if there is no such group."""
    rows = transaction.run(
        "SELECT user_id FROM goodfast_groups LEFT JOIN goodfast_members USING (group_id) "
        "WHERE group_id = :group_id",
        {"group_id": group_id},
    )
    return sorted(user_id for (user_id,) in rows if user_id is not None) if rows else None


def of_student(transaction: Transaction, user_id: str) -> list[str]:
    """The sorted ids of the groups that a student is in."""
    query = "SELECT group_id FROM goodfast_members WHERE user_id = :user_id"
    return sorted(group_id for (group_id,) in transaction.run(query, {"user_id": user_id}))


def delete(transaction: Transaction, group_id: str) -> bool:
    """Forget a group, but nothing else about its students. Returns whether there was such a group."""
    group = {"group_id": group_id}
    found = transaction.run("DELETE FROM goodfast_groups WHERE group_id = :group_id RETURNING 1", group)
    transaction.run("DELETE FROM goodfast_members WHERE group_id = :group_id", group)
    return bool(found)
