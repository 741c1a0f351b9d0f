package chaos

import (
	"fmt"
	"maps"
	"slices"
)

// Violation is a kind of broken promise.
type Violation string

// The violations.
const (
	// Lost is a read that lacks what was acknowledged before it began.
	Lost Violation = "lost"
	// Overwritten is a committed state of a list that later states do not build on.
	Overwritten Violation = "overwritten"
	// RanTwice is a request id whose script ran, or took effect, more than once.
	RanTwice Violation = "ran twice"
	// Invented is a value that nobody wrote, or whose write was refused.
	Invented Violation = "invented"
	// Damaged is a problem that verifying the store found.
	Damaged Violation = "damaged"
	// WrongAnswer is an operation whose result is Wrong.
	WrongAnswer Violation = "wrong answer"
	// Unchecked is a gap in the history, behind which another violation could hide.
	Unchecked Violation = "unchecked"
)

// Finding is one violation.
type Finding struct {
	Violation Violation
	Detail    string
}

type findings []Finding

func (f *findings) add(violation Violation, format string, args ...any) {
	*f = append(*f, Finding{violation, fmt.Sprintf(format, args...)})
}

// Check returns all that is wrong with a history. That must end with a read of every object, and a Verify.
func Check(history []Operation) []Finding {
	var found findings
	objects := map[string][]Operation{}
	for _, op := range history {
		if op.Result == Wrong {
			found.add(WrongAnswer, "%s of %s on replica %d at %s: %s",
				op.Via, op.Object, op.Replica, op.Start, op.Error)
		}
		if op.Object != "" {
			objects[op.Object] = append(objects[op.Object], op)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		if ops := objects[name]; ops[0].Kind == Append || ops[0].Kind == List {
			found.checkEndsWith(ops, Append, List, name)
			found.checkList(ops)
		} else {
			found.checkEndsWith(ops, Set, Get, name)
			found.checkRegister(ops)
		}
	}
	found.checkScripts(history)
	for _, kind := range []Kind{Append, Set} {
		found.checkEndsWith(history, kind, Verify, "the store")
	}
	for _, op := range done(history, Verify) {
		for _, problem := range op.Seen {
			found.add(Damaged, "replica %d at %s: %s", op.Replica, op.Start, problem)
		}
	}
	return found
}

func done(ops []Operation, kinds ...Kind) []Operation {
	return slices.DeleteFunc(slices.Clone(ops), func(op Operation) bool {
		return op.Result != Done || !slices.Contains(kinds, op.Kind)
	})
}

// checkEndsWith wants a successful read that began after every write had ended.
func (f *findings) checkEndsWith(ops []Operation, write, read Kind, what string) {
	reads := done(ops, read)
	unread := func(op Operation) bool {
		return op.Kind == write && !slices.ContainsFunc(reads, func(r Operation) bool { return r.Start > op.End })
	}
	if slices.ContainsFunc(ops, unread) {
		f.add(Unchecked, "%s has no %s after its last %s", what, read, write)
	}
}

// checkList relies on a list's only growing: every state that anyone saw must begin the longest.
func (f *findings) checkList(ops []Operation) {
	states, object := done(ops, Append, List), ops[0].Object
	if len(states) == 0 {
		return
	}
	longest := slices.MaxFunc(states, func(a, b Operation) int { return len(a.Seen) - len(b.Seen) }).Seen
	for i, value := range longest {
		written := func(op Operation) bool { return op.Kind == Append && op.Value == value && op.Result != Refused }
		if slices.Contains(longest[:i], value) {
			f.add(RanTwice, "%s has %s twice", object, value)
		} else if !slices.ContainsFunc(ops, written) {
			f.add(Invented, "%s has %s", object, value)
		}
	}
	for _, state := range states {
		if !slices.Equal(state.Seen, longest[:len(state.Seen)]) {
			f.add(Overwritten, "%s was %q at %s, and also %q", object, state.Seen, state.End, longest)
		}
		for _, earlier := range states {
			// A replayed append shows the list as its first attempt left it.
			if state.Kind == List && earlier.End < state.Start && !hasAll(state.Seen, earlier) {
				f.add(Lost, "%s was %q at %s after %s %s, but %q on replica %d at %s",
					object, earlier.Seen, earlier.End, earlier.Via, earlier.Value,
					state.Seen, state.Replica, state.Start)
				break
			}
		}
	}
}

func hasAll(list []string, of Operation) bool {
	return len(list) >= len(of.Seen) && (of.Kind != Append || slices.Contains(list, of.Value))
}

// checkRegister wants each read to return a value whose write was not known to be replaced when the read began.
func (f *findings) checkRegister(ops []Operation) {
	acknowledged := done(ops, Set)
	writes := append([]Operation{{Kind: Set, Result: Done, Start: -1, End: -1}}, ops...)
	for _, read := range done(ops, Get) {
		violation := Invented
		for _, write := range writes {
			if write.Kind != Set || write.Value != read.Value || write.Result == Refused || write.Start > read.End {
				continue
			}
			replaces := func(next Operation) bool { return write.End < next.Start && next.End < read.Start }
			if write.Result != Done || !slices.ContainsFunc(acknowledged, replaces) {
				violation = ""
				break
			}
			violation = Lost
		}
		if violation != "" {
			f.add(violation, "%s was %q on replica %d at %s", read.Object, read.Value, read.Replica, read.Start)
		}
	}
}

func (f *findings) checkScripts(history []Operation) {
	executions := map[string]int{}
	for _, op := range done(history, Execute) {
		if executions[op.Value]++; executions[op.Value] == 2 {
			f.add(RanTwice, "the script for %s started again at %s", op.Value, op.Start)
		}
	}
	for _, op := range done(history, Append) {
		if op.Script && executions[op.Value] == 0 {
			f.add(Unchecked, "%s succeeded, and no script reported it", op.Value)
		}
	}
}
