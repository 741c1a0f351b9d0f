package skillstore

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

// skillsRevision counts the changes to a tenant's installed skills.
const skillsRevision database.Counter = "skills_revision"

// refresh brings a set up to the database's last commit. If it is there already, that costs one look-up.
func (s *Set) refresh() error {
	if !s.durable {
		return nil
	}
	latest, err := skillsRevision.Get(s.store.db.Latest(), s.tenant)
	if err == nil && latest != s.storedRevision.Load() {
		s.writing <- struct{}{}
		defer func() { <-s.writing }()
		err = s.store.db.Read(context.Background(), s.reloadIfStale)
	}
	if err != nil {
		return fmt.Errorf("read skills: %w", err)
	}
	return nil
}

// reloadIfStale reads the set's records again if their revision has changed. The caller holds s.writing.
func (s *Set) reloadIfStale(tx *database.Tx) error {
	latest, err := skillsRevision.Get(tx, s.tenant)
	if err != nil || latest == s.storedRevision.Load() {
		return err
	}
	changes := map[string]*Record{}
	for key := range s.records {
		changes[key] = nil
	}
	err = tx.Each(func(rows database.Rows) error {
		var (
			name    string
			encoded []byte
			record  Record
		)
		if err := rows.Scan(&name, &encoded); err != nil {
			return err
		}
		if err := json.Unmarshal(encoded, &record); err != nil || record.Head() == nil {
			return fault.New(fault.StoreCorrupt,
				"the record of tenant %s's skill %q is damaged: restore a backup", s.tenant, name).Because(err)
		}
		changes[keyOf(&record)] = &record
		return nil
	}, "SELECT name, record FROM skills WHERE tenant = ?", s.tenant)
	if err == nil {
		s.apply(changes, latest)
	}
	return err
}

// apply changes the records in memory. The caller holds s.writing.
func (s *Set) apply(changes map[string]*Record, storedRevision int64) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	for key, record := range changes {
		s.replace(key, record)
	}
	s.storedRevision.Store(storedRevision)
}
