package mcpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// useGranularity is how far a record's time of last use may lag, so that most requests write nothing.
	useGranularity = 10 * time.Minute
	// maxClientNameBytes bounds what a record keeps of a client's name.
	maxClientNameBytes = 256
)

// record is all that another replica needs to go on with a conversation. Releases read each other's,
// so it may only grow.
type record struct {
	Handle string `json:"-"`
	// Key is the caller's. It is a hash, and no credential.
	Key       []byte        `json:"key"`
	Tenant    string        `json:"tenant"`
	User      string        `json:"user"`
	Workspace string        `json:"workspace"`
	Budget    int           `json:"budget"`
	Wait      time.Duration `json:"wait"`
	FilesURL  string        `json:"files_url"`
	// State is the toolkit's.
	State json.RawMessage `json:"state"`
	// Protocol and Client are from the handshake of an MCP session, and otherwise empty.
	Protocol string `json:"protocol,omitempty"`
	Client   string `json:"client,omitempty"`
}

// saved is an entry's record as the database has it.
type saved struct {
	mu      sync.Mutex
	encoded []byte
	at      time.Time
	// removed keeps a late save from bringing the record back.
	removed bool
}

// claim keeps an entry's conversation on this replica until cleanUp, and has its changes saved.
func (h *Handler) claim(e *entry) (err error) {
	if h.options.Replicas == nil {
		return nil
	}
	e.changed = func() { h.save(e) }
	e.release, err = h.options.Replicas.Claim(e.lifetime, e.handle, func() { e.end(errHandedOver) })
	return err
}

// save writes an entry's record if that is out of date. After a failure the next request tries again.
func (h *Handler) save(e *entry) {
	e.saved.mu.Lock()
	defer e.saved.mu.Unlock()
	now := record{
		Key: []byte(e.key), Tenant: e.tenant, User: e.user, Workspace: e.Workspace(),
		Budget: e.options.Budget, Wait: e.options.Wait, FilesURL: e.filesURL, State: e.State(),
	}
	if e.isMCPSession() {
		if now.Protocol, now.Client = e.server.handshake(); now.Protocol == "" {
			return
		}
	}
	encoded, err := json.Marshal(now)
	if err != nil || e.saved.removed || bytes.Equal(encoded, e.saved.encoded) && time.Since(e.saved.at) < useGranularity {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	if h.options.Replicas.Save(ctx, e.handle, encoded) == nil {
		e.saved.encoded, e.saved.at = encoded, time.Now()
	}
}

// handshake returns the version and the name that the client of an MCP session gave, if it has yet.
func (s *server) handshake() (protocol, client string) {
	for session := range s.Sessions() {
		params := session.InitializeParams()
		if params == nil {
			break
		}
		if params.ClientInfo != nil {
			client = params.ClientInfo.Name
		}
		protocol = cmp.Or(params.ProtocolVersion, "none")
	}
	return protocol[:min(len(protocol), maxClientNameBytes)], client[:min(len(client), maxClientNameBytes)]
}

// forget removes the record of a conversation that has ended for good. One that stays expires.
func (h *Handler) forget(e *entry) {
	e.saved.mu.Lock()
	defer e.saved.mu.Unlock()
	e.saved.removed = true
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	_ = h.options.Replicas.Remove(ctx, e.handle)
}

// load returns nil if there is no such record.
func (h *Handler) load(handle string) (*record, time.Time, error) {
	encoded, used, err := h.options.Replicas.Load(handle)
	if encoded == nil {
		return nil, used, err
	}
	found := &record{Handle: handle}
	if err := json.Unmarshal(encoded, found); err != nil {
		return nil, used, err
	}
	return found, used, nil
}

// resume brings a caller's conversation into memory from its record, unless it is there already.
func (h *Handler) resume(handle string, from caller) error {
	h.mu.Lock()
	before := h.entries[handle]
	h.mu.Unlock()
	switch {
	case before == nil:
	case before.key != from.key, before.lifetime.Err() != nil && !before.isHandedOver():
		return errNoMCPSession
	case before.lifetime.Err() == nil:
		return nil
	default:
		<-before.gone
	}
	found, _, err := h.load(handle)
	if err != nil {
		return err
	} else if found == nil || string(found.Key) != from.key {
		return errNoMCPSession
	}
	from.tenant, from.user, from.filesURL = found.Tenant, found.User, found.FilesURL
	from.options = Options{Budget: found.Budget, Wait: found.Wait, Version: h.options.Version}
	e, err := h.reopen(from, found)
	if err == nil {
		h.leave(e)
	}
	return err
}

func (h *Handler) reopen(from caller, found *record) (*entry, error) {
	if found.Protocol != "" {
		return h.open(from, false, found)
	}
	parent, err := h.sharedServer(from)
	if err != nil {
		return nil, err
	}
	defer h.leave(parent)
	return h.openConversation(parent, found)
}

// repeatHandshake sends the SDK an initialize request for an MCP session that began on another replica.
// The SDK has no other way to restore a session.
func (h *Handler) repeatHandshake(e *entry, found *record) error {
	body, err := json.Marshal(map[string]any{
		"jsonrpc": "2.0", "id": "resume", "method": "initialize",
		"params": &mcp.InitializeParams{
			ProtocolVersion: found.Protocol, ClientInfo: &mcp.Implementation{Name: found.Client},
			Capabilities: &mcp.ClientCapabilities{},
		},
	})
	if err != nil {
		return err
	}
	ctx := context.WithValue(e.lifetime, serverKey{}, e.server.Server)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "/mcp", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	if h.stateful.ServeHTTP(unread{}, request); !e.server.connected() {
		return errors.New("the MCP session could not be resumed")
	}
	return nil
}

// unread takes an answer that nobody waits for.
type unread struct{}

func (unread) Header() http.Header            { return http.Header{} }
func (unread) WriteHeader(int)                {}
func (unread) Write(data []byte) (int, error) { return len(data), nil }
