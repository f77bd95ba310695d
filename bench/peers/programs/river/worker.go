package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

type Coupon struct {
	ID int64 `json:"id"`
}

func (Coupon) Kind() string { return "job" }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func setting(name string) int { return must(strconv.Atoi(os.Getenv("BENCH_" + name))) }

func main() {
	ctx, url := context.Background(), os.Getenv("BENCH_DATABASE_URL")
	driver := riverpgxv5.New(must(pgxpool.New(ctx, url)))
	if len(os.Args) > 1 && os.Args[1] == "migrate" {
		must(must(rivermigrate.New(driver, nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))
		return
	}

	// Handlers have a pool of their own, so that River's fetches never queue behind them.
	config := must(pgxpool.ParseConfig(url))
	config.MaxConns = int32(setting("CONNECTIONS"))
	config.MinConns = config.MaxConns
	pool := must(pgxpool.NewWithConfig(ctx, config))

	var handled atomic.Int64
	effect := os.Getenv("BENCH_EFFECT")
	update := "UPDATE coupon SET " + effect + " WHERE id = $1"
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[Coupon]) error {
		if effect == "" {
			handled.Add(1)
			return nil
		}
		_, err := pool.Exec(ctx, update, job.Args.ID)
		return err
	}))

	client := must(river.NewClient(driver, &river.Config{
		FetchCooldown:     2 * time.Millisecond,
		FetchPollInterval: time.Duration(setting("POLL_MS")) * time.Millisecond,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: setting("WORKERS")}},
		Workers:           workers,
	}))
	stopped, _ := signal.NotifyContext(ctx, syscall.SIGTERM)
	if err := client.Start(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")
	<-stopped.Done()
	fmt.Println("handled", handled.Load())
}
