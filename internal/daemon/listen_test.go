package daemon_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/skilld/skilld/test/kit/daemontest"
)

func TestAStopLeavesNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	daemontest.Status(t, daemontest.Start(t, daemontest.Options{NoEngine: true}).Client)
}
