"""Sums squares on the job's Spark executors.

corral run --spark 2 -- spark_sum.py
"""

from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
total = spark.sparkContext.parallelize(range(100)).map(lambda number: number**2).sum()
print(f"{spark.sparkContext.defaultParallelism} cores: sum {total}")
