<?php

// Laravel's queue: plain, delayed and released jobs on several queues. Arguments: the port, then `before` or `after`.

require 'Illuminate/autoload.php';

use Illuminate\Container\Container;
use Illuminate\Queue\RedisQueue;
use Illuminate\Redis\RedisManager;

const QUEUES = ['default', 'mail', 'reports'];

function expect($actual, $expected): void
{
    if ($actual !== $expected) {
        throw new RuntimeException(json_encode($actual) . ' is not ' . json_encode($expected));
    }
}

$app = new Container();
$server = ['host' => '127.0.0.1', 'port' => (int) $argv[1]];
$redis = new RedisManager($app, 'phpredis', ['options' => ['prefix' => 'laravel_database_'], 'default' => $server]);
$queue = new RedisQueue($redis);
$queue->setContainer($app);

foreach (QUEUES as $name) {
    if ($argv[2] === 'before') {
        foreach (range(0, 9) as $number) {
            $number % 3 ? $queue->push('Work', [$number], $name) : $queue->later(0, 'Work', [$number], $name);
        }
        continue;
    }

    expect($queue->size($name), 10);
    $done = [];
    while ($job = $queue->pop($name)) {
        [$number] = $job->payload()['data'];
        if ($number === 5 && $job->attempts() === 1) {
            $job->release();
        } else {
            $job->delete();
            $done[] = $number;
        }
    }
    sort($done);
    expect($done, range(0, 9));
    expect($queue->size($name), 0);
}
