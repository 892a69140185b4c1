"""The section on the groups and their constants."""

from vgp.formatting import format_count
from vgp.reports.number_format import format_number
from vgp.reports.page import Block, Notes, Section, Table
from vgp.reports.report import Report
from vgp.reports.uncertainty import format_estimate
from vgp.tasks.group_model import GroupedExpression
from vgp.tasks.group_validation import describe_test_groups
from vgp.tasks.uncertainty import ConstantEstimate

_MAX_TABLE_ROWS = 200


def build_groups_section(report: Report, formula: GroupedExpression) -> Section:
    """Return the section for `formula`, the selected one of `report`."""
    stds, group_count = formula.formula.varying_stds, len(formula.groups.labels)
    groups = format_count(group_count, "group") + (f" of {formula.groups.column!r}" if formula.groups.column else "")
    introduction = f"One formula describes the {groups}. " + (
        "Each group's constants are pulled toward the population's, the more so the fewer rows it has."
        if stds
        else "None of its constants varies between them."
    )
    blocks: list[Block] = [Notes([describe_test_groups(report.test.X[:, -1])])] if report.test else []
    population = report.model.require_uncertainty().constants_by_name
    rows = [
        [name, _format_constant(each), format_number(stds[name], 3) if name in stds else "shared"]
        for name, each in population.items()
    ]
    caption = (
        f"The constants of {formula.formula.form}, with standard errors that assume this form. A new group has these."
    )
    blocks += [Table(["constant", "population", "standard deviation between groups"], rows, caption)] * bool(rows)
    if stds:
        rows = [
            [str(label), *(_format_constant(constants[name]) for name in stds)]
            for label, constants in list(report.model.list_group_constants().items())[:_MAX_TABLE_ROWS]
        ]
        caption = f"The first {len(rows)} of {group_count:,} groups." if len(rows) < group_count else ""
        blocks.append(Table([formula.groups.column or "group", *stds], rows, caption))
    return Section("Groups", blocks, introduction)


def _format_constant(constant: ConstantEstimate) -> str:
    value, error, _ = format_estimate(constant, 0.0)
    return f"{value} \N{PLUS-MINUS SIGN} {error} {constant.unit}".rstrip()
