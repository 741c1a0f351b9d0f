package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/catalog/search"
)

func TestReport(t *testing.T) {
	skills := []search.Document{{Name: "x", Description: "Zebras"}, {Name: "y", Description: "Stripes", Body: "Zebras and more"}, {Name: "z", Description: "Okapis"}}
	for i := range 200 {
		skills = append(skills, search.Document{Name: fmt.Sprint("a", i), Description: "Filler", Body: "Some other text"})
	}
	knowsLions := meaning{"model", map[string]map[string]float32{"lion": {"x": 1}}}
	got := report(skills, []query{
		{ID: "1", Kind: "task", Query: "zebra", Relevant: []string{"y", "z", "a0"}},
		{ID: "2", Kind: "task", Query: "okapi", Relevant: []string{"z"}},
		{ID: "2#0", Kind: "short", Query: "lion", Relevant: []string{"x"}},
	}, []meaning{knowsLions})
	for _, row := range []string{
		"| BM25F | 50.0 | 100.0 | 66.7 | 75.0 |",
		"| Words alone | 0.0 | 0.0 | 0.0 | 0.0 |\n| model | 100.0 | 100.0 | 100.0 | 100.0 |",
		"| +100.0 (",
		"| With no task | 16.7 | 16.7 | 16.7 | 50.0 |",
		"| Words alone | 66.7 | 66.7 | 83.3 | 100.0 |",
	} {
		if !strings.Contains(got, row) {
			t.Errorf("no row %q in:\n%s", row, got)
		}
	}
}

// Each choice is perfect on one task and useless on the others, so none can be learnt.
func TestCrossValidationGivesNoCreditForFittingATask(t *testing.T) {
	var queries []query
	choices := make([][]float64, 10)
	for task := range choices {
		queries = append(queries, query{ID: fmt.Sprint(task), Kind: "task"}, query{ID: fmt.Sprint(task, "#0"), Kind: "short"})
		choices[task] = make([]float64, 20)
		choices[task][2*task], choices[task][2*task+1] = 1, 1
	}
	s, none := newSample(queries), make([]float64, 20)
	if got := s.gain(s.crossValidate(choices), none, "short"); got != "+0.0 (+0.0 to +0.0)" {
		t.Errorf("fitted choices gain %s", got)
	}
	choices = slices.Concat(choices, [][]float64{slices.Repeat([]float64{0.5}, 20)})
	if got := s.gain(s.crossValidate(choices), none, "short"); got != "+50.0 (+50.0 to +50.0)" {
		t.Errorf("a general choice gains %s", got)
	}
}
