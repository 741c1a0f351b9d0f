package bench

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// phaseLog says where runs' time went, by the timings in their results.
type phaseLog struct {
	last *v1.Timings
	// parts holds, for each workload, the samples of each phase.
	parts map[string][]samples
}

func phaseNames() []string {
	return []string{"resolve", "queue", "container", "setup", "script", "collect", "gRPC and audit"}
}

// watch returns a contender for warm runs or a session's commands, whose phases it logs.
func (l *phaseLog) watch(s skilld, session string) contender {
	l.parts = map[string][]samples{}
	c := s.overGRPC(func(request *v1.RunScriptRequest) { request.Session = session }, func(result *v1.RunScriptResponse) error {
		if l.last = result.GetTimings(); session != "" {
			return nil
		}
		return wasWarm(true)(result)
	})
	run := c.run
	c.run = func(w workload, args []string) (string, error) {
		began := time.Now()
		stdout, err := run(w, args)
		if err == nil {
			l.add(w.name, time.Since(began))
		}
		return stdout, err
	}
	return c
}

func (l *phaseLog) add(workload string, whole time.Duration) {
	if l.parts[workload] == nil {
		l.parts[workload] = make([]samples, len(phaseNames()))
	}
	last, parts := l.last, l.parts[workload]
	for i, part := range []*durationpb.Duration{
		last.Resolve, last.Queue, last.Container, last.Setup, last.Script, last.Collect, durationpb.New(whole - last.Total.AsDuration()),
	} {
		parts[i] = append(parts[i], part.AsDuration())
	}
}

func reportPhases(what string, daemons []skilld, logs []phaseLog) {
	table := results.table("Where "+what+"'s time goes (p50 in ms)", append([]string{""}, phaseNames()...)...)
	for i, s := range daemons {
		for _, w := range workloads {
			row := []string{s.name() + ", " + w.name}
			for _, part := range logs[i].parts[w.name] {
				row = append(row, millis(part.median()))
			}
			if len(row) > 1 {
				table.add(row...)
			}
		}
	}
}
