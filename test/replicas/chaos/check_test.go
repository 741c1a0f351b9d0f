package chaos

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// parse reads operations like "append a done a", one after another. One that begins with & overlaps the one before.
func parse(text string) (history []Operation) {
	for i, line := range strings.Split(text, ";") {
		fields := strings.Fields(line)
		op := Operation{Start: time.Duration(10 * i), End: time.Duration(10*i + 5), Result: Done}
		if fields[0] == "&" {
			fields, op.Start = fields[1:], history[i-1].Start
		}
		switch op.Kind, fields = Kind(fields[0]), fields[1:]; op.Kind {
		case "run":
			op.Kind, op.Script = Append, true
			fallthrough
		case Append:
			op.Object, op.Value, op.Result, op.Seen = "list", fields[0], Result(fields[1]), fields[2:]
		case List:
			op.Object, op.Seen = "list", fields
		case Set:
			op.Object, op.Value, op.Result = "register", fields[0], Result(fields[1])
		case Get:
			op.Object, op.Value = "register", strings.Join(fields, "")
		case Execute:
			op.Value = fields[0]
		default:
			op.Seen = fields
		}
		history = append(history, op)
	}
	return history
}

func TestTheCheckFindsEachViolationAndNoOther(t *testing.T) {
	for text, want := range map[string][]Violation{
		"append a done a; append b done a b; list a b; verify":                        nil,
		"append a unknown; append b done b; list b; verify":                           nil,
		"append a unknown; append b done b; list b; list b a; verify":                 nil,
		"append a done a; & list; list a; verify":                                     nil,
		"execute a; run a unknown; append b done a b; run a done a; list a b; verify": nil,
		"get; set 1 done; set 2 unknown; get 1; get 2; verify":                        nil,
		"set 1 done; set 2 done; & get 1; get 2; verify":                              nil,

		"append a done a; list; verify":                                     {Lost},
		"append a done a; list; list a; verify":                             {Lost},
		"append a unknown; list a; list; verify":                            {Lost},
		"set 1 done; get; verify":                                           {Lost},
		"set valid done; set revoked done; get valid; verify":               {Lost},
		"append a done a; & append b done b; list b; verify":                {Lost, Overwritten},
		"append a unknown; append b unknown; list a b; list b a; verify":    {Overwritten},
		"execute a; run a unknown; execute a; run a done a; list a; verify": {RanTwice},
		"append a unknown; append a done a a; list a a; verify":             {RanTwice},
		"append a refused; list a; verify":                                  {Invented},
		"set 1 refused; get 1; verify":                                      {Invented},
		"get 1; set 1 done; get 1; verify":                                  {Invented},
		"set 1 done; get 1; verify missing":                                 {Damaged},
		"set 1 wrong; get; verify":                                          {WrongAnswer},
		"list; append a done a; verify":                                     {Unchecked},
		"set 1 done; verify":                                                {Unchecked},
		"verify; set 1 done; get 1":                                         {Unchecked},
		"run a done a; list a; verify":                                      {Unchecked},
	} {
		var got []Violation
		findings := Check(parse(text))
		for _, finding := range findings {
			got = append(got, finding.Violation)
		}
		if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
			t.Errorf("%s: found %q, want %q", text, findings, want)
		}
	}
}
