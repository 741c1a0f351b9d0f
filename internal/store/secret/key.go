package secret

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
)

const (
	keyBytes   = 32
	keyIDBytes = 8
	// sealOverhead is GCM's nonce and tag.
	sealOverhead = 12 + 16
)

// Key encrypts values with AES-256-GCM. The zero Key leaves them in the clear.
type Key struct {
	// id is stored with each value. It tells a wrong key from a damaged value, and gives nothing away.
	id   string
	aead cipher.AEAD
}

// ParseKey reads 64 hex digits, with any space around them. Its error does not quote them.
func ParseKey(text string) (Key, error) {
	material, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil || len(material) != keyBytes {
		return Key{}, errors.New("a key is 64 hex digits and nothing else: make one with `openssl rand -hex 32`")
	}
	derived, err := hkdf.Key(sha256.New, material, nil, "skilld secrets", keyBytes+keyIDBytes)
	if err != nil {
		return Key{}, err
	}
	block, err := aes.NewCipher(derived[:keyBytes])
	if err != nil {
		return Key{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return Key{id: hex.EncodeToString(derived[keyBytes:]), aead: aead}, err
}

// IsZero reports whether there is no key.
func (k Key) IsZero() bool { return k.aead == nil }

// String returns the key's id, which is safe to show.
func (k Key) String() string { return k.id }

// row is a secret as it is stored.
type row struct {
	tenant, name, keyID string
	value               []byte
}

// associatedData binds a value to its row, so that it cannot be moved to another tenant or name.
func (r row) associatedData() []byte { return []byte(r.tenant + "\x00" + r.name) }

func (k Key) seal(tenant, name string, value []byte) row {
	r := row{tenant: tenant, name: name, keyID: k.id, value: value}
	if !k.IsZero() {
		r.value = k.aead.Seal(nil, nil, value, r.associatedData())
	}
	return r
}

// Keys are those that a store is opened with. Old is the one that Current replaces. Either may be zero.
type Keys struct{ Current, Old Key }

var (
	errOtherKey = errors.New("is encrypted with a key that the daemon does not have")
	errDamaged  = errors.New("is damaged")
)

// open returns a row's value, or else errOtherKey or errDamaged.
func (k Keys) open(r row) ([]byte, error) {
	if r.keyID == "" {
		return r.value, nil
	}
	for _, key := range []Key{k.Current, k.Old} {
		if key.id != r.keyID {
			continue
		}
		value, err := key.aead.Open(nil, nil, r.value, r.associatedData())
		if err != nil {
			return nil, errDamaged
		}
		return value, nil
	}
	return nil, errOtherKey
}
