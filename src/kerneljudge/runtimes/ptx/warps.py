"""The instructions in which threads meet: barriers, shuffles and votes."""

from kerneljudge.runtimes.ptx.operands import c_type
from kerneljudge.runtimes.ptx.steps import Step, handles

_VOTES = {
    "all": "lanes_that_sent(t, 1) == t->group",
    "any": "lanes_that_sent(t, 1) != 0",
    "uni": "lanes_that_sent(t, t->sent) == t->group",
    "ballot": "lanes_that_sent(t, 1)",
}
_BLOCK_VOTES = {"popc": "t->votes", "and": "t->votes == t->voters", "or": "t->votes != 0"}
_REDUCTIONS = {
    **{"add": "a + b", "min": "MIN(a, b)", "max": "MAX(a, b)"},
    **{"and": "a & b", "or": "a | b", "xor": "a ^ b"},
}


@handles(
    "(?P<name>bar|barrier)(?:.cta)?.(?:sync|(?P<arrive>arrive)|red.(?P<vote>popc|and|or))"
    "(?P<aligned>.aligned)?(?:.u32|.pred)?"
)
def _barrier(step: Step) -> str:
    frame, operands, vote = step.frame, step.operands, step.parts["vote"]
    barrier, expected = [*map(frame.bits, operands[1:-1] if vote else operands), "0"][:2]
    code = f"arrive(t, {barrier}, {expected});"
    if step.parts["arrive"]:
        return code
    step.work += 4
    aligned = step.parts["name"] == "bar" or bool(step.parts["aligned"])
    sent = frame.bits(operands[-1], "pred") if vote else "0"
    code += f"t->mask = {aligned:d}, t->sent = {sent}; {step.wait('AT_BARRIER')}"
    return code + (frame.assign(operands[0], _BLOCK_VOTES[vote]) if vote else "")


@handles("bar.warp.sync")
def _warp_barrier(step: Step) -> str:
    return step.sync_warp(step.frame.bits(step.operands[0]))


@handles("activemask.b32")
def _active_lanes(step: Step) -> str:
    return step.wait("IN_STEP") + step.frame.assign(step.operands[0], "t->group")


@handles("shfl.sync.(?P<mode>up|down|bfly|idx).b32")
def _shuffle(step: Step) -> str:
    frame = step.frame
    result, _, in_range = step.operands[0].partition("|")
    value, reach, bounds, mask = map(frame.bits, step.operands[1:])
    shuffled = f"shuffle(t, {step.parts['mode'].upper()}, {reach}, {bounds}, &inside, {step.site})"
    code = f"{step.sync_warp(mask, value)} u8 inside; {frame.assign(result.strip(), shuffled)}"
    return code + frame.assign(in_range.strip() or "_", "inside")


@handles("vote.sync.(?P<mode>all|any|uni|ballot).(?:pred|b32)")
def _vote(step: Step) -> str:
    frame, (result, vote, mask) = step.frame, step.operands
    step.work += 20
    code = step.sync_warp(frame.bits(mask), frame.bits(vote, "pred"))
    return code + frame.assign(result, _VOTES[step.parts["mode"]])


@handles("match.(?P<mode>any|all).sync.b(?P<bits>32|64)")
def _match(step: Step) -> str:
    frame, (results, value, mask) = step.frame, step.operands
    result, _, agreed = results.partition("|")
    step.work += 20
    code = step.sync_warp(frame.bits(mask), f"(u{step.parts['bits']}){frame.bits(value)}")
    code += "u32 same = lanes_that_sent(t, t->sent);"
    if step.parts["mode"] == "all":
        code += "same = same == t->group ? same : 0;"
    return (
        code + frame.assign(result.strip(), "same") + frame.assign(agreed.strip() or "_", "!!same")
    )


@handles(f"redux.sync.(?P<operation>{'|'.join(_REDUCTIONS)}).(?P<type>[bsu]32)")
def _reduce(step: Step) -> str:
    frame, (result, value, mask) = step.frame, step.operands
    step.work += 40
    return (
        f"{step.sync_warp(frame.bits(mask), frame.bits(value))}"
        f"{c_type(step.parts['type'])} a = t->sent, b;"
        "for (u32 lane = 0; lane < 32; lane++) if (lane != t->lane && t->group >> lane & 1)"
        f" b = sent_by(t, lane), a = {_REDUCTIONS[step.parts['operation']]};"
        f"{frame.assign(result, 'a')}"
    )


@handles("elect.sync")
def _elect(step: Step) -> str:
    frame, (lane, elected) = step.frame, step.operands[0].split("|")
    code = f"{step.sync_warp(frame.bits(step.operands[1]))} u32 first = __builtin_ctz(t->group);"
    code += frame.assign(lane.strip(), "first")
    return code + frame.assign(elected.strip(), "first == t->lane")
