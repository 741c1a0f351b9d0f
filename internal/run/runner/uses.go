package runner

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/egress/credential"
	"github.com/skilld/skilld/internal/store/audit"
)

const (
	// useDelay is how long a credential's use may wait to be recorded with others.
	useDelay = 5 * time.Second
	// maxUseDetail is the room for a record's list of requests, which the audit log would cut at 1 KiB.
	maxUseDetail = 900
	maxUseBytes  = 200
)

// useLog records the uses of one run's credentials. A record is about one secret and host, and lists
// requests with their counts, so that a request does not wait for the disk.
type useLog struct {
	parts *Parts
	base  audit.Record
	runID string
	// secrets are those that the script holds, and so could write in a host's name or a path.
	secrets secrets

	mu      sync.Mutex
	pending []*useRecord
	timer   *time.Timer
}

type useRecord struct {
	secret, address string
	requests        []string
	counts          []int
	bytes           int
}

func newUseLog(parts *Parts, run audit.Record, runID string, secrets secrets) *useLog {
	run.Kind, run.Action, run.Outcome, run.RequestID, run.Policy = audit.KindCredential, "UseCredential", "ok", "", ""
	return &useLog{parts: parts, base: run, runID: runID, secrets: secrets}
}

func (l *useLog) add(use credential.Use) {
	const countBytes = len(", ×1000000")
	request := l.secrets.mask.Apply(use.Method + " " + use.Path)
	if len(request) > maxUseBytes {
		request = request[:maxUseBytes] + "…"
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.IndexFunc(l.pending, func(r *useRecord) bool {
		return r.secret == use.Secret && r.address == use.Address
	})
	if at < 0 {
		at, l.pending = len(l.pending), append(l.pending, &useRecord{secret: use.Secret, address: use.Address})
	}
	record := l.pending[at]
	if known := slices.Index(record.requests, request); known >= 0 {
		record.counts[known]++
		return
	}
	if record.bytes += len(request) + countBytes; record.bytes > maxUseDetail {
		l.write(record)
		record.requests, record.counts, record.bytes = nil, nil, len(request)+countBytes
	}
	record.requests, record.counts = append(record.requests, request), append(record.counts, 1)
	if l.timer == nil {
		l.timer = time.AfterFunc(useDelay, l.flush)
	}
}

// flush records the uses so far.
func (l *useLog) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Stop()
	}
	for _, record := range l.pending {
		l.write(record)
	}
	l.pending, l.timer = nil, nil
}

func (l *useLog) write(uses *useRecord) {
	for i, count := range uses.counts {
		if count > 1 {
			uses.requests[i] += fmt.Sprintf(" ×%d", count)
		}
	}
	record := l.base
	record.ReachedHosts = []string{l.secrets.hostMask().Apply(uses.address)}
	record.Detail = fmt.Sprintf("%s in run %s: %s", uses.secret, l.runID, strings.Join(uses.requests, ", "))
	if err := l.parts.Audit.Add(record); err != nil {
		l.parts.Log.Error("a credential's use was not recorded", zap.String("run_id", l.runID), zap.Error(err))
	}
}
