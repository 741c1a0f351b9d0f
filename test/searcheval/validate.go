package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

const (
	folds     = 5
	shuffles  = 50
	resamples = 2000
)

// sample is the queries of some tasks. A task's queries have the same labels, so they
// are held out together, and drawn together. Scores are slices beside queries.
type sample struct {
	queries []query
	// tasks has the positions of each task's queries.
	tasks [][]int
}

func newSample(queries []query) sample {
	s, positions := sample{queries: queries}, map[string]int{}
	for i, q := range queries {
		task, _, _ := strings.Cut(q.ID, "#")
		if _, ok := positions[task]; !ok {
			positions[task], s.tasks = len(s.tasks), append(s.tasks, nil)
		}
		s.tasks[positions[task]] = append(s.tasks[positions[task]], i)
	}
	return s
}

// mean is that of the tasks' queries of one kind, in percent.
func (s sample) mean(scores []float64, tasks [][]int, kind string) float64 {
	var sum float64
	var count int
	for _, task := range tasks {
		for _, i := range task {
			if s.queries[i].Kind == kind {
				sum, count = sum+scores[i], count+1
			}
		}
	}
	return percent(sum, count)
}

// crossValidate scores each query by the choice that did best on the other folds' tasks.
func (s sample) crossValidate(choices [][]float64) []float64 {
	random := rand.New(rand.NewPCG(1, 1))
	scores, tasks := make([]float64, len(s.queries)), slices.Clone(s.tasks)
	for range shuffles {
		random.Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
		for fold := range folds {
			from, to := fold*len(tasks)/folds, (fold+1)*len(tasks)/folds
			training := slices.Concat(tasks[:from], tasks[to:])
			best, top := choices[0], 0.0
			for _, choice := range choices {
				if fit := s.mean(choice, training, "task") + s.mean(choice, training, "short"); fit > top {
					best, top = choice, fit
				}
			}
			for _, i := range slices.Concat(tasks[from:to]...) {
				scores[i] += best[i] / shuffles
			}
		}
	}
	return scores
}

// gain shows how far scores are above a baseline, with a 95% bootstrap interval over tasks.
func (s sample) gain(scores, baseline []float64, kind string) string {
	difference := func(tasks [][]int) float64 { return s.mean(scores, tasks, kind) - s.mean(baseline, tasks, kind) }
	random := rand.New(rand.NewPCG(2, 2))
	gains, drawn := make([]float64, resamples), make([][]int, len(s.tasks))
	for i := range gains {
		for j := range drawn {
			drawn[j] = s.tasks[random.IntN(len(drawn))]
		}
		gains[i] = difference(drawn)
	}
	slices.Sort(gains)
	return fmt.Sprintf("%+.1f (%+.1f to %+.1f)", difference(s.tasks), gains[resamples/40], gains[resamples*39/40])
}
