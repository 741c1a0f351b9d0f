package mcpapi

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/test/kit/expect"
)

// lastSave is a store of records that keeps only the time of the latest.
type lastSave struct {
	Replicas
	at time.Time
}

func (*lastSave) Claim(context.Context, string, func()) (func(), error) { return func() {}, nil }

func (l *lastSave) Save(context.Context, string, []byte) error {
	l.at = time.Now()
	return nil
}

func TestAClientThatOnlyListensKeepsItsRecordFresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		saves := &lastSave{}
		h := &Handler{options: HTTPOptions{Replicas: saves}}
		e, err := h.newEntry(t.Context(), caller{daemon: client.New(nil)}, nil)
		expect.NoError(t, err)
		expect.NoError(t, h.claim(e))
		done := h.listen(e)
		time.Sleep(12 * time.Hour)
		done()
		if age := time.Since(saves.at); age > useGranularity {
			t.Errorf("the record was last saved %s ago", age)
		}
	})
}
