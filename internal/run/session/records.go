package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/sandbox"
	"github.com/skilld/skilld/internal/store/database"
)

// record is a row of sessions. Only whoever has the session's turn changes it.
type record struct {
	id
	// workspace is a stored name.
	workspace     string
	created, used time.Time
	// processes were last seen running. If the container is gone, so are they.
	processes  []sandbox.Process
	lost       []sandbox.Process
	lostReason string
}

const selectRecords = `SELECT tenant, name, workspace, created, used, processes, lost, lost_reason FROM sessions `

// scanRecord reads a row of selectRecords.
func scanRecord(scan func(targets ...any) error) (r record, err error) {
	var created, used int64
	processes, lost := "null", "null"
	if err := scan(&r.tenant, &r.name, &r.workspace, &created, &used, &processes, &lost, &r.lostReason); err != nil {
		return r, fmt.Errorf("read session: %w", err)
	}
	r.created, r.used = time.Unix(0, created), time.Unix(0, used)
	return r, errors.Join(json.Unmarshal([]byte(processes), &r.processes), json.Unmarshal([]byte(lost), &r.lost))
}

func (m *Manager) read(session id) (found record, exists bool, err error) {
	found, err = scanRecord(func(targets ...any) (err error) {
		const query = selectRecords + `WHERE tenant = ? AND name = ?`
		exists, err = m.parts.Folder.Records.Latest().Get(targets, query, session.tenant, session.name)
		return err
	})
	return found, exists && err == nil, err
}

// find returns the record of a session that a caller names.
func (m *Manager) find(caller auth.Identity, name string) (record, error) {
	session, err := idOf(caller, name)
	if err != nil {
		return record{}, err
	}
	found, exists, err := m.read(session)
	if err == nil && !exists {
		err = fault.New(fault.SessionNotFound,
			"there is no session %q: list the sessions, or start it by running something in it", name)
	}
	return found, err
}

func (m *Manager) records(ctx context.Context, where string, args ...any) (all []record, err error) {
	err = m.parts.Folder.Records.Each(ctx, func(rows database.Rows) error {
		found, err := scanRecord(rows.Scan)
		all = append(all, found)
		return err
	}, selectRecords+where, args...)
	return all, err
}

// create stores a new session, unless its tenant has the most that it may.
func (m *Manager) create(ctx context.Context, r record, most int) error {
	return m.parts.Folder.Records.WriteFor(ctx, r.tenant, func(tx *database.Tx) error {
		var count int
		if _, err := tx.Get([]any{&count}, `SELECT count(*) FROM sessions WHERE tenant = ?`, r.tenant); err != nil {
			return err
		}
		if count >= most {
			return fault.New(fault.QuotaExceeded,
				"the tenant has %d sessions: stop some, or ask the operator to raise session_limits.count", count).
				With("limit", "sessions").With("max", strconv.Itoa(most))
		}
		_, err := tx.Exec(`INSERT INTO sessions (tenant, name, workspace, created, used, processes, lost, lost_reason)
			VALUES (?1, ?2, ?3, ?4, ?4, 'null', 'null', '')`,
			r.tenant, r.name, r.workspace, r.created.UnixNano())
		return err
	})
}

func (m *Manager) update(ctx context.Context, r record) error {
	// Neither can fail, for lists of plain values.
	processes, _ := json.Marshal(r.processes)
	lost, _ := json.Marshal(r.lost)
	_, err := m.parts.Folder.Records.Exec(ctx,
		`UPDATE sessions SET used = ?, processes = ?, lost = ?, lost_reason = ? WHERE tenant = ? AND name = ?`,
		r.used.UnixNano(), string(processes), string(lost), r.lostReason, r.tenant, r.name)
	return err
}

func (m *Manager) delete(ctx context.Context, session id) error {
	_, err := m.parts.Folder.Records.Exec(ctx,
		`DELETE FROM sessions WHERE tenant = ? AND name = ?`, session.tenant, session.name)
	return err
}
