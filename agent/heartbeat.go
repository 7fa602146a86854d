package agent

import (
	"context"
	"time"

	"go.temporal.io/sdk/activity"
	"go.uber.org/zap"
)

// idleBeat serves a node with no heartbeat timeout, to which beats still bring cancellation.
const idleBeat = 5 * time.Second

// heartbeat beats until the returned function is called. It beats by the clock
// and not by the turn, because one model call can outlast any sensible timeout.
func heartbeat(ctx context.Context, log *zap.Logger) (stop func()) {
	if !activity.IsActivity(ctx) {
		return func() {}
	}
	info := activity.GetInfo(ctx)
	interval := info.HeartbeatTimeout / 3
	if interval <= 0 {
		interval = idleBeat
		if info.Attempt == 1 {
			log.Warn("an agent's node has no HeartbeatTimeout, so a dead worker is noticed only when the attempt times out")
		}
	}
	beating, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(interval); ; {
			activity.RecordHeartbeat(ctx)
			select {
			case <-beating.Done():
				return
			case <-ticks:
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
