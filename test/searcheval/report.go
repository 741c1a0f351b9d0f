package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/catalog/prompt"
	"github.com/skilld/skilld/internal/catalog/search"
)

const (
	depth  = 10
	budget = 2000
)

// usual is the baseline: BM25F with the parameters that it commonly has.
var usual = search.Tuning{Name: 3, Body: 0.1, Saturation: 1.2, LengthEffect: 0.75}

type query struct {
	ID, Query, Kind string
	Relevant        []string
}

func (q query) wants(name string) bool { return slices.Contains(q.Relevant, name) }

// recall is the share of the query's relevant skills that are among names.
func (q query) recall(names []string) float64 {
	found := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !q.wants(name) })
	return float64(len(found)) / float64(len(q.Relevant))
}

func (r ranker) name() string {
	if r.Tuning == usual {
		return "BM25F"
	}
	return cmp.Or(r.model, "Words alone")
}

func report(skills []search.Document, queries []query, meanings []meaning) string {
	index := new(search.Index)
	var entries []prompt.Entry
	for _, doc := range skills {
		index.Put(doc)
		entries = append(entries, prompt.Entry{Name: doc.Name, Description: doc.Description})
	}
	slices.SortFunc(entries, func(a, b prompt.Entry) int { return strings.Compare(a.Name, b.Name) })
	byKind := map[string][]query{}
	for _, q := range queries {
		if slices.ContainsFunc(entries, func(e prompt.Entry) bool { return q.wants(e.Name) }) {
			byKind[q.Kind] = append(byKind[q.Kind], q)
		}
	}
	rankers := []ranker{{index: index, Tuning: usual}, {index: index, Tuning: search.DefaultTuning()}}
	for _, m := range meanings {
		rankers = append(rankers, ranker{index, search.DefaultTuning(), m})
	}

	var text strings.Builder
	row := func(cells ...string) { text.WriteString("| " + strings.Join(cells, " | ") + " |\n") }
	head := func(cells ...string) {
		text.WriteString("\n")
		row(cells...)
		text.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
	}
	fmt.Fprintf(&text, "%d skills\n", len(skills))
	for _, kind := range []string{"task", "short", "English", "Chinese", "Spanish"} {
		head(fmt.Sprintf("%d %s queries", len(byKind[kind]), kind), "Hit@1", "Hit@10", "Recall@10", "MRR@10")
		for _, r := range rankers {
			row(r.name(), rankScores(r, byKind[kind]))
		}
	}

	head("Gain in MRR@10 over BM25F, cross-validated", "task", "short")
	s := newSample(slices.Concat(byKind["task"], byKind["short"]))
	baseline := rankers[0].reciprocalRanks(s.queries)
	for _, trial := range trials(index, meanings) {
		var choices [][]float64
		for _, r := range trial.choices {
			choices = append(choices, r.reciprocalRanks(s.queries))
		}
		scores := s.crossValidate(choices)
		row(trial.name, s.gain(scores, baseline, "task"), s.gain(scores, baseline, "short"))
	}

	head(fmt.Sprintf("A task's skills in %d tokens", budget), "Whole", "Described", "Named", "One described")
	row("With no task", catalogScores(entries, byKind["task"], func(query, int) []string { return nil }))
	for _, r := range rankers {
		row(r.name(), catalogScores(entries, byKind["task"], r.rank))
	}
	return text.String()
}

// trial is a set of rankers for cross-validation to choose from.
type trial struct {
	name    string
	choices []ranker
}

// trials varies each parameter alone, and then all together. With a model it varies
// the two that the default tuning depends on.
func trials(index *search.Index, meanings []meaning) []trial {
	type parameter struct {
		name   string
		set    func(*ranker, float32)
		values []float32
	}
	vary := func(from []ranker, p parameter) (varied []ranker) {
		for _, r := range from {
			for _, value := range p.values {
				p.set(&r, value)
				varied = append(varied, r)
			}
		}
		return varied
	}
	length := parameter{"b", func(r *ranker, v float32) { r.LengthEffect = v }, []float32{0.75, 0.6, 0.9}}
	share := parameter{"", func(r *ranker, v float32) { r.Meaning = v }, []float32{0.5, 0.3, 0.4, 0.6, 0.7}}
	start := []ranker{{index: index, Tuning: usual}}
	var all []trial
	grid := start
	for _, p := range []parameter{
		{"The name's weight", func(r *ranker, v float32) { r.Name = v }, []float32{3, 2, 4}},
		{"The body's weight", func(r *ranker, v float32) { r.Body = v }, []float32{0.1, 0.05, 0.2}},
		{"k1", func(r *ranker, v float32) { r.Saturation = v }, []float32{1.2, 1.5, 2}},
		length,
	} {
		all, grid = append(all, trial{p.name, vary(start, p)}), vary(grid, p)
	}
	all = append(all, trial{"All four", grid})
	for _, m := range meanings {
		all = append(all, trial{m.model, vary(vary([]ranker{{index, usual, m}}, length), share)})
	}
	return all
}

func rankScores(r ranker, queries []query) string {
	var first, found, recall, reciprocal float64
	for i, rank := range r.reciprocalRanks(queries) {
		recall += queries[i].recall(r.rank(queries[i], depth))
		reciprocal += rank
		if rank > 0 {
			found++
		}
		if rank == 1 {
			first++
		}
	}
	return percents(len(queries), first, found, recall, reciprocal)
}

// catalogScores gives the mean share of a task's skills that its catalog shows with a whole
// description, with any, and at all, and then the share of tasks with one skill described.
func catalogScores(entries []prompt.Entry, tasks []query, rank func(query, int) []string) string {
	byName := map[string]prompt.Entry{}
	for _, entry := range entries {
		byName[entry.Name] = entry
	}
	var whole, described, named, some float64
	for _, q := range tasks {
		var relevant []prompt.Entry
		for _, name := range rank(q, prompt.Capacity(budget)) {
			relevant = append(relevant, byName[name])
		}
		share, before := 1/float64(len(q.Relevant)), described
		for _, entry := range prompt.Catalog(entries, relevant, budget).Entries {
			if !q.wants(entry.Name) {
				continue
			}
			if named += share; entry.Description != "" {
				described += share
			}
			if entry == byName[entry.Name] {
				whole += share
			}
		}
		if described > before {
			some++
		}
	}
	return percents(len(tasks), whole, described, named, some)
}

func percents(whole int, parts ...float64) string {
	var cells []string
	for _, part := range parts {
		cells = append(cells, fmt.Sprintf("%.1f", percent(part, whole)))
	}
	return strings.Join(cells, " | ")
}

func percent(part float64, whole int) float64 { return 100 * part / float64(max(whole, 1)) }
