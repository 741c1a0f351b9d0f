package chaos

import (
	"encoding/json"
	"io"
	"sync"
	"time"
)

// Kind is what an operation does to its object.
type Kind string

// An object is a list, a register or the whole store.
const (
	// Append adds Value to a list, and no other operation adds that value. Seen is the list afterwards.
	Append Kind = "append"
	// List reads a list into Seen.
	List Kind = "list"
	// Set gives a register a Value. A register begins empty.
	Set Kind = "set"
	// Get reads a register into Value.
	Get Kind = "get"
	// Collect removes garbage.
	Collect Kind = "collect"
	// Verify checks the store, and has its problems in Seen.
	Verify Kind = "verify"
	// Execute is a script's own report, outside the store, that it is running for the request id in Value.
	Execute Kind = "execute"
	// Fault is something that the test did to the replicas. The check does not need it.
	Fault Kind = "fault"
)

// Result is what a caller learned.
type Result string

// The results.
const (
	// Done was acknowledged.
	Done Result = "done"
	// Refused certainly had no effect.
	Refused Result = "refused"
	// Unknown may have had its effect, or may still have it later.
	Unknown Result = "unknown"
	// Wrong is an answer that no fault excuses.
	Wrong Result = "wrong"
)

// Operation is one call, as its caller saw it.
type Operation struct {
	Kind Kind `json:"kind"`
	// Via is the kind of call, such as a run or an install.
	Via     string   `json:"via,omitempty"`
	Replica int      `json:"replica"`
	Object  string   `json:"object,omitempty"`
	Value   string   `json:"value,omitempty"`
	Seen    []string `json:"seen,omitempty"`
	// Script means that a script does the work, with Value as its request id.
	Script bool   `json:"script,omitempty"`
	Result Result `json:"result"`
	Error  string `json:"error,omitempty"`
	// Start and End are on one monotonic clock.
	Start time.Duration `json:"start"`
	End   time.Duration `json:"end"`
}

// History records operations. It is safe for concurrent use.
type History struct {
	began time.Time

	mu         sync.Mutex
	operations []Operation
}

// NewHistory starts the clock.
func NewHistory() *History { return &History{began: time.Now()} }

// Record times call, which fills in what it learns, and returns the whole operation.
func (h *History) Record(operation Operation, call func(*Operation)) Operation {
	operation.Start, operation.Result = time.Since(h.began), Done
	call(&operation)
	operation.End = time.Since(h.began)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, operation)
	return operation
}

// Operations returns what has ended so far. The caller must not change it.
func (h *History) Operations() []Operation {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.operations[:len(h.operations):len(h.operations)]
}

// Save writes one line of JSON for each operation.
func (h *History) Save(to io.Writer) error {
	encoder := json.NewEncoder(to)
	for _, operation := range h.Operations() {
		if err := encoder.Encode(operation); err != nil {
			return err
		}
	}
	return nil
}
