package secret

import (
	"context"
	"sync"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

// rotation is a replica's part in a change of keys. Replicas get the new key one by one, so the
// database names the key in force, and that changes only once every replica has the next.
type rotation struct {
	leases *database.Leases

	mu sync.Mutex
	// lease tells the others this replica's current key.
	lease *database.Lease
	// pending means that the key in force is still the old one.
	pending bool
}

func keyResource(key Key) string { return "secret-key/" + key.id }

// join refuses a replica that lacks the key in force, unless it is alone and no secret needs that key.
func (s *Store) join(ctx context.Context) error {
	if err := s.rotation.lease.Add(nil); err != nil {
		return err
	}
	err := s.rotateIfAgreed(ctx)
	if err != nil {
		s.rotation.lease.Release()
	}
	return err
}

func (s *Store) rotateIfAgreed(ctx context.Context) error {
	pending := false
	err := s.db.Write(ctx, func(tx *database.Tx) error {
		inForce, err := readKeyID(tx)
		if err != nil {
			return err
		}
		// A replica that joins too late to be counted waits for this write, and so reads the new key in force.
		agreed, err := s.rotation.leases.HeldByAll(keyResource(s.keys.Current))
		switch pending = !agreed && inForce != "" && inForce != s.keys.Current.id; {
		case err != nil:
			return err
		case pending && inForce != s.keys.Old.id:
			return fault.New(fault.InvalidConfig, "store.key_file has another key than the running replicas use: "+
				"give this one theirs or, to change keys, name theirs in store.old_key_file")
		case pending:
			return nil
		}
		if err := s.rekeyIn(tx); err != nil {
			return err
		}
		_, err = tx.Exec(`UPDATE secret_key SET id = ?`, s.keys.Current.id)
		return err
	})
	if err == nil {
		s.rotation.pending = pending
	}
	return err
}

// Rotate must be called from time to time on a shared store. It moves all secrets to the current key
// once every replica has that key. It reports true once: when it first sees the change complete.
func (s *Store) Rotate(ctx context.Context) (rotated bool, err error) {
	r := s.rotation
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lease.Check() != nil {
		// Until it has the lease again this replica counts as lacking the key, which is safe.
		next := r.leases.New(keyResource(s.keys.Current))
		if err := next.Add(nil); err != nil {
			next.Release()
			return false, err
		}
		r.lease.Release()
		r.lease = next
	}
	if !r.pending {
		return false, nil
	}
	if agreed, err := r.leases.HeldByAll(keyResource(s.keys.Current)); !agreed {
		return false, err
	}
	err = s.rotateIfAgreed(ctx)
	return !r.pending, err
}

func readKeyID(tx *database.Tx) (id string, err error) {
	_, err = tx.Get([]any{&id}, `SELECT id FROM secret_key`)
	return id, err
}

// keyInForce returns the key for a secret that tx writes.
func (s *Store) keyInForce(tx *database.Tx) (Key, error) {
	if s.rotation == nil {
		return s.keys.Current, nil
	}
	switch id, err := readKeyID(tx); {
	case err != nil:
		return Key{}, err
	case id == s.keys.Current.id:
		return s.keys.Current, nil
	case id == s.keys.Old.id && id != "":
		return s.keys.Old, nil
	}
	return Key{}, keyReplaced()
}

// keyReplaced is for a replica that was cut off while the others changed keys.
func keyReplaced() error {
	return fault.New(fault.InvalidConfig,
		"the secrets have a newer key than this replica: ask the operator to restart it with that one in store.key_file")
}
